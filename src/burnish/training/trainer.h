#pragma once

#include "burnish/train.h"
#include "execution/context.h"
#include "io/checkpoint_folders.h"
#include "training/optimizer.h"
#include "training/stage.h"

namespace burnish {

inline constexpr int64_t kMaxSteps = 1'000'000;

/// The model and the settings of a training run. In each method, `lengths` holds the lengths of the
/// training samples.
struct TrainingRun {
  /// Throws InputError unless the teacher suits the model, and MachineError if training does not
  /// fit on the device.
  void check(Backend& backend, const std::vector<int64_t>& lengths) const;
  /// Returns the time of all the steps, in the units of model/cost.h.
  [[nodiscard]] double cost(const std::vector<int64_t>& lengths) const;
  /// Returns the peak memory, in bytes.
  [[nodiscard]] int64_t memory(WorkSizes sizes, const std::vector<int64_t>& lengths) const;
  /// Returns the approximate size of one checkpoint.
  [[nodiscard]] int64_t checkpoint_bytes() const;

  const Model& model;
  const TrainingSettings& settings;
  int64_t steps = 0;
  int64_t epoch_steps = 1;
  uint64_t seed = 0;
  std::vector<MaskGroup> groups;
  const Model* teacher = nullptr;
  Distillation distillation{.objective = settings.distillation};  // Unused without a teacher.
  std::string recipe;  // The recipe's fingerprint, if the run is a recipe's stage.
  std::string checkpoint_prefix = kCheckpointPrefix;
};

/// Returns the model's parameters in the form that a Sparsifier takes.
std::vector<sparse::Parameter> parameters_of(const Model& model);

/// Saves and restores the state of one training run. `model` is the model in memory, whose held
/// tensors are the optimizer's weights.
class TrainingCheckpoints {
 public:
  virtual ~TrainingCheckpoints() = default;

  /// Returns the folder of the checkpoint that the run last saved or can resume from, if any.
  [[nodiscard]] virtual std::optional<fs::path> latest() const = 0;
  /// Fills the optimizer's tensors from `latest()`, and returns the `progress` that it was saved
  /// with.
  virtual Json load(const Model& model, SparseOptimizer& optimizer) const = 0;
  /// Replaces `latest()` atomically. Only the first rank calls this.
  virtual void save(const Model& model, const SparseOptimizer& optimizer, const Json& progress) = 0;
};

/// Trains a model that is wholly in memory, with its gradients and optimizer moments. Each rank
/// computes the gradient of its share of a step's samples, and the gradients are all-reduced.
class Trainer {
 public:
  /// Resumes from the latest checkpoint, if there is one. The first three arguments must outlive
  /// this object.
  Trainer(Context& context, const TrainingRun& training_run, std::span<const Sample> samples,
          std::unique_ptr<TrainingCheckpoints> checkpoints);

  /// Runs the remaining steps. Throws InputError if the loss is not finite.
  void run();
  /// Writes the weights in the source's types, and then saves the last checkpoint. Throws
  /// InputError, before it saves, if the weights or their logits are not finite.
  void finish(const TensorSink& sink);

  /// Returns the part of the result that does not depend on the written files.
  [[nodiscard]] TrainResult result() const;

 private:
  [[nodiscard]] int64_t step() const { return optimizer_.sparsifier().step(); }
  Samples next_samples();
  [[nodiscard]] Objective objective() const;
  double accumulate_gradient(const Backprop& backprop, const Samples& samples) const;
  [[noreturn]] void fail_training(std::string_view what) const;
  void warn_of_filled_zeros(bool at_start);
  void report(double rate);
  void save();

  Context& context_;
  const TrainingRun& run_;
  std::span<const Sample> samples_;
  std::unique_ptr<TrainingCheckpoints> checkpoints_;
  Model model_;
  std::map<size_t, int64_t> pruned_;  // The initial non-zero count of each pruned tensor.
  SparseOptimizer optimizer_;
  TrainResult progress_;
  size_t reported_ = 0;  // The number of losses that have been logged.
  int64_t saved_step_ = 0;
  int64_t epoch_ = -1;
  std::vector<size_t> order_;  // The order of the samples in `epoch_`.
};

}  // namespace burnish
