#pragma once

#include "burnish/train.h"
#include "pipeline/resume/training_state.h"
#include "pipeline/steps/step.h"
#include "training/stage.h"

namespace burnish {

inline constexpr int64_t kMaxSteps = 1'000'000;

/// The settings of a training run, apart from its samples.
struct TrainingRun {
  /// Sets `model` as the teacher, with the distillation loss of the settings.
  void learn_from(const Model& model);

  /// Throws InputError unless the teacher suits the model, and MachineError if training on samples
  /// of these lengths does not fit on the device.
  void check(Backend& backend, const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] double cost(const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] int64_t memory(WorkSizes sizes, const Model& model,
                               const std::vector<int64_t>& lengths) const;
  [[nodiscard]] StepEstimate estimate(WorkSizes sizes, const Model& model,
                                      const std::vector<int64_t>& lengths) const;

  TrainingSettings settings;
  int64_t steps = 0;
  int64_t epoch_steps = 1;
  uint64_t seed = 0;
  std::vector<MaskGroup> groups;
  const Model* teacher = nullptr;
  std::optional<Distillation> distillation;  // It needs a teacher.
  std::string recipe;  // The recipe's fingerprint, if the run is a recipe's stage.
  std::string checkpoint_prefix = kCheckpointPrefix;
};

/// The model's parameters in the form that a Sparsifier takes.
std::vector<sparse::Parameter> parameters_of(const Model& model);

/// Trains a model that is wholly in memory, with its gradients and optimizer moments.
class Trainer {
 public:
  /// Resumes from a checkpoint in the output, if there is one. All arguments must outlive this
  /// object.
  Trainer(Context& context, const Model& model, const TrainingRun& training_run,
          std::span<const Sample> samples, Output& output);

  /// Runs the remaining steps. Throws InputError if the loss is not finite.
  void run();
  /// Writes the weights in the source's types.
  void write(const TensorSink& sink) const;
  void save();

  /// The part of the result that does not depend on the written files.
  [[nodiscard]] TrainResult result() const;

 private:
  [[nodiscard]] int64_t step() const { return optimizer_.sparsifier().step(); }
  Samples next_samples();
  [[nodiscard]] Objective objective() const;
  double find_gradient(const Backprop& backprop, const Samples& samples) const;
  [[noreturn]] void fail_training(std::string_view what) const;
  void warn_of_filled_zeros(bool at_start);
  void report(double rate);

  Context& context_;
  const TrainingRun& training_run_;
  std::span<const Sample> samples_;
  TrainingCheckpoints checkpoints_;
  std::optional<fs::path> saved_;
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
