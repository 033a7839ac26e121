#pragma once

// What a recipe's training modifiers ask for. Times are in epochs.

#include "quant/schemes/sparsity.h"
#include "training/backprop.h"
#include "training/sparsity/sparsifier.h"

namespace burnish {

/// Masks that only ever prune more: from `start` on, a zero stays one.
struct Masking {
  double start = 0;
  std::optional<double> end;  // Unset: that of training.
  double period = 0;          // Between updates; 0 for each step.
  /// The share to prune by magnitude, from the epoch and the part of [start, end] that has gone.
  /// With none, it only holds the zeros.
  std::function<double(double epoch, double gone)> ramp;
  Structure structure;
};

struct Distillation {
  double start = 0;
  std::optional<double> end;
  Objective objective;
};

/// With the tensors that each takes, by name.
struct TrainingStage {
  /// The last end that any modifier states.
  [[nodiscard]] std::optional<double> epochs() const;

  [[nodiscard]] std::vector<MaskGroup> mask_groups(const std::vector<sparse::Parameter>& parameters,
                                                   int64_t epoch_steps, int64_t steps) const;

  std::string place;
  std::vector<std::pair<Masking, std::set<std::string>>> maskings;
  std::optional<Distillation> distillation;
};

}  // namespace burnish
