#pragma once

// What a recipe's training modifiers ask for. Times are in epochs.

#include "quant/schemes/sparsity.h"
#include "training/backprop.h"
#include "training/sparsity/sparsifier.h"

namespace burnish {

/// Masks that only ever prune more: from `start` on, a weight that is zero stays zero.
struct Masking {
  double start = 0;
  std::optional<double> end;  // If unset, the end of training.
  double period = 0;          // The time between mask updates, or 0 for every step.
  /// Returns the sparsity for magnitude pruning, from the epoch and the fraction of [start, end]
  /// that has passed. If it is null, the mask only keeps the existing zeros.
  std::function<double(double epoch, double progress)> ramp;
  Structure structure;
};

struct Distillation {
  double start = 0;
  std::optional<double> end;
  Objective objective;
};

/// One training stage of a recipe. Each masking comes with the names of the tensors it applies to.
struct TrainingStage {
  /// Returns the latest end that any modifier states.
  [[nodiscard]] std::optional<double> epochs() const;

  [[nodiscard]] std::vector<MaskGroup> mask_groups(const std::vector<sparse::Parameter>& parameters,
                                                   int64_t epoch_steps, int64_t steps) const;

  std::string place;
  std::vector<std::pair<Masking, std::set<std::string>>> maskings;
  std::optional<Distillation> distillation;
};

}  // namespace burnish
