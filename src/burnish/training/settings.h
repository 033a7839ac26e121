#pragma once

#include <array>
#include <optional>

#include "base/json.h"
#include "base/log.h"

namespace burnish {

struct OptimizerSettings {
  enum Kind { kAdamW, kAdam, kSgd };

  Kind kind = kAdamW;
  double learning_rate = 1e-4;
  std::array<double, 2> betas = {0.9, 0.999};
  double epsilon = 1e-8;
  double weight_decay = 0;  // Of matrices only.
  double momentum = 0;
  bool nesterov = false;
  double max_gradient_norm = 1;  // 0 for no limit.
};

/// The share of the learning rate at each step: up from zero, and then down to `final_share`.
struct RateSchedule {
  enum Kind { kCosine, kLinear, kConstant };

  /// For the step after `done` of all the `steps`.
  [[nodiscard]] double share(int64_t done, int64_t steps) const;

  Kind kind = kCosine;
  std::optional<int64_t> warmup_steps;  // Unset: one in twenty.
  double final_share = 0;
};

/// What `--config` says.
struct TrainingSettings {
  /// From a path or the text itself, or with neither the defaults. Throws InputError.
  static TrainingSettings read(const std::string& path_or_text, Log& log);

  [[nodiscard]] int64_t rows_in_step() const { return batch_size * accumulation_steps; }

  OptimizerSettings optimizer;
  RateSchedule schedule;
  int64_t batch_size = 4;
  int64_t accumulation_steps = 1;
  bool recomputes = true;
  /// With a teacher, how much the next token and its predictions count.
  double task_weight = 1;
  double teacher_weight = 1;
  double temperature = 1;
  std::string distillation_place;  // If the config sets any of those.
  int64_t save_steps = 100;
  std::optional<int64_t> log_steps;

  std::optional<Json> sparsity;  // The block, if there is one. Null trains a dense model.
  std::string essence;           // All of the text that decides the result.
};

}  // namespace burnish
