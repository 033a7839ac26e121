#pragma once

#include <array>
#include <optional>
#include <set>

#include "base/json.h"
#include "base/log.h"

namespace burnish {

struct OptimizerSettings {
  enum Kind { kAdamW, kAdam, kSgd };

  Kind kind = kAdamW;
  double learning_rate = 1e-4;
  std::array<double, 2> betas = {0.9, 0.999};
  double epsilon = 1e-8;
  double weight_decay = 0;  // Applies only to matrices.
  double momentum = 0;
  bool nesterov = false;
  double max_gradient_norm = 1;  // 0 for no limit.
};

/// The learning rate's multiplier, which warms up from zero and then decays to `final_share`.
struct RateSchedule {
  enum Kind { kCosine, kLinear, kConstant };

  /// Returns the multiplier for the next step, when `done` of the `steps` steps have run.
  [[nodiscard]] double share(int64_t done, int64_t steps) const;

  Kind kind = kCosine;
  std::optional<int64_t> warmup_steps;  // If unset, 5% of the steps.
  double final_share = 0;
};

/// The loss: a weighted sum of means over tokens.
struct Objective {
  /// How a block's output s is compared with the teacher's output t: by |t - s|^2 / |t|^2 for each
  /// batch, the mean of (t - s)^2, or the KL divergence of their softmaxes.
  enum Comparison { kSquareHead, kMse, kKl };

  double task_weight = 1;     // Weights the next token's negative log-probability.
  double teacher_weight = 0;  // Weights temperature^2 * KL(teacher || model) at `temperature`.
  double temperature = 1;
  std::set<int64_t> blocks;
  Comparison comparison = kSquareHead;
  double block_weight = 0;  // Weights the comparison at each of `blocks`.
};

/// The settings that `--config` gives.
struct TrainingSettings {
  /// Reads a YAML file or YAML text. An empty string gives the defaults. Throws InputError.
  static TrainingSettings read(const std::string& path_or_text, Log& log);

  [[nodiscard]] int64_t samples_per_step() const { return batch_size * accumulation_steps; }

  OptimizerSettings optimizer;
  RateSchedule schedule;
  int64_t batch_size = 4;
  int64_t accumulation_steps = 1;
  bool gradient_checkpointing = true;
  Objective distillation;          // The loss, if there is a teacher.
  std::string distillation_place;  // The config's `distillation` key for messages, or empty.
  int64_t save_steps = 100;
  std::optional<int64_t> log_steps;

  std::optional<Json> sparsity;  // The `sparsity:` block, if any. Null trains a dense model.
  std::string identity;          // The settings that affect the result, as JSON text.
};

}  // namespace burnish
