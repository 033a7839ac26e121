#pragma once

#include "burnish/train.h"
#include "pipeline/resume/training_state.h"
#include "training/stage.h"

namespace burnish {

inline constexpr int64_t kMaxSteps = 1'000'000;

/// What a run of training does, apart from its rows.
struct TrainingRun {
  /// Distils the predictions of a model, as the settings say.
  void learn_from(const Model& model);

  /// Throws InputError unless the teacher suits the model, and MachineError if they do not fit on
  /// a device with rows of these lengths.
  void check(Backend& backend, const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] double cost(const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] int64_t memory(WorkSizes sizes, const Model& model,
                               const std::vector<int64_t>& lengths) const;
  /// Of one checkpoint.
  [[nodiscard]] int64_t checkpoint_bytes(const Model& model) const;

  TrainingSettings settings;
  int64_t steps = 0;
  int64_t epoch_steps = 1;
  uint64_t seed = 0;
  std::vector<MaskGroup> groups;
  const Model* teacher = nullptr;
  std::optional<Distillation> distillation;  // There must be a teacher.
  std::string recipe;                        // Its fingerprint, for a stage of one.
  std::string checkpoint_prefix = kCheckpointPrefix;
};

/// As a Sparsifier wants them.
std::vector<sparse::Parameter> parameters_of(const Model& model);

/// Holds a whole model, with its gradients and moments.
class Trainer {
 public:
  /// Goes on from a checkpoint in the output, if there is one. All arguments must outlive this.
  Trainer(Job& job, const Model& model, const TrainingRun& training_run,
          std::span<const Sample> rows, Output& output);

  /// Takes the steps that are left. Throws InputError if the loss stops being finite.
  void run();
  /// In the types that the source has.
  void write(const TensorSink& sink) const;
  void save();

  /// All that does not depend on the written files.
  [[nodiscard]] TrainResult result() const;

 private:
  [[nodiscard]] int64_t step() const { return optimizer_.sparsifier().step(); }
  Samples next_rows();
  [[nodiscard]] Objective objective() const;
  double find_gradient(const Backprop& backprop, const Samples& rows) const;
  [[noreturn]] void give_up(std::string_view what) const;
  void warn_of_filled_zeros(bool at_start);
  void report(double rate);

  Job& job_;
  const TrainingRun& training_run_;
  std::span<const Sample> rows_;
  TrainingCheckpoints checkpoints_;
  std::optional<fs::path> saved_;
  Model model_;
  std::map<size_t, int64_t> pruned_;  // The non-zeros that such tensors started with.
  SparseOptimizer optimizer_;
  TrainResult progress_;
  size_t reported_ = 0;  // Losses.
  int64_t saved_step_ = 0;
  int64_t epoch_ = -1;
  std::vector<size_t> order_;  // Of the rows in that epoch.
};

}  // namespace burnish
