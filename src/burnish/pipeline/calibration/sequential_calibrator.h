#pragma once

#include "algorithms/solvers/sweep_steps.h"
#include "algorithms/stats/error_correlation.h"
#include "pipeline/calibration/activations.h"

namespace burnish {

/// Collects statistics of one stage's input, and then solves for the stage's layers. A stage is a
/// group of linear layers that read the same input, such as q, k and v.
class StageTask {
 public:
  virtual ~StageTask() = default;

  /// Whether the task needs to see the input at all.
  [[nodiscard]] virtual bool observes() const { return true; }
  [[nodiscard]] virtual bool needs_hessian() const = 0;
  /// The online rotation that the layers apply to their input. Statistics are taken after it.
  [[nodiscard]] virtual std::optional<Transform> transform() const { return std::nullopt; }
  /// Whether the task needs an ErrorCorrelation, which only `run_with_reference` collects.
  [[nodiscard]] virtual bool uses_reference() const { return false; }
  /// The cost of `solve`, in the units of model/cost.h.
  [[nodiscard]] virtual double cost() const = 0;

  /// `input` is already transformed. An expert's input may hold only some of the batch's tokens.
  virtual void observe(const Batch& batch, const Tensor& input) = 0;
  /// Adds what the other ranks have observed.
  virtual void merge() = 0;
  /// Runs on one rank. Unless `queue` is null, column sweeps may be deferred to it.
  virtual void solve(const CalibrationStats& statistics, SweepQueue* queue) = 0;
  /// Runs on every rank after the solves, to broadcast the `owner`'s result. It may change the
  /// block.
  virtual void share(int owner) = 0;
};
using StageTasks = std::map<size_t, StageTask*>;  // By the index of the stage.

/// Runs calibration samples through a model with one block in memory at a time. The ranks divide
/// the samples.
class SequentialCalibrator {
 public:
  /// The cost of one sample, as in model/cost.h.
  using PassCost = double (*)(const BlockSpec& block, int64_t length);

  /// Methods that use reference activations need not match llm-compressor's results, so they may
  /// run in reduced precision. The job and the model must outlive the calibrator.
  SequentialCalibrator(Job& job, const Model& model, bool uses_reference = false);

  [[nodiscard]] Job& job() const { return job_; }
  [[nodiscard]] const Model& model() const { return model_; }
  /// The backend that runs the samples and sums their statistics, in the chosen precision.
  [[nodiscard]] Backend& backend() const { return backend_; }

  /// Switches to float32 for the current block if, on the first tokens of `activations`, reduced
  /// precision adds more error than weights of `bits` bits do.
  void choose_precision(Block& block, const Activations& activations, int bits);

  /// The blocks to visit.
  struct Traversal {
    std::string_view activity;  // For the progress display.
    bool visits_tower = false;  // A vision tower's blocks come first. Their visits must propagate.
    bool visits_text = true;
    bool reaches_head = false;          // The last block's output is needed afterwards.
    std::vector<Transform> transforms;  // The rotations of the embeddings.
  };
  /// Sets each of `outputs` to the first block's input, and then loads and visits each block. A
  /// quantized source is decoded first. Blocks that an interrupted run finished are skipped, so a
  /// visit must keep its results in the resume state.
  void traverse(std::span<const Sample> samples, const Traversal& traversal,
                const std::vector<Activations*>& outputs,
                const std::function<void(Block& block)>& visit);
  /// The index and the spec of the current block.
  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] const BlockSpec& spec() const { return model_.spec().block(index_); }

  /// Runs `activations` through the current block. With `propagates` they are replaced by its
  /// output, and without it there must be an observer. `cost` may be null.
  void pass(const Block& block, Activations& activations, bool propagates, PassCost cost,
            const Block::Observer* observer = nullptr, const SublayerRange* sublayers = nullptr);
  /// The batch that `pass` is running.
  [[nodiscard]] const Batch& batch() const { return *batch_; }

  /// Collects the tasks' statistics, and divides their solves among the ranks by cost. Experts are
  /// calibrated in groups whose Hessians fit in memory, with one pass over the data for each group.
  /// `propagates` must therefore be false if a task needs a Hessian.
  void run(const Block& block, Activations& activations, bool propagates, PassCost cost,
           const StageTasks& tasks);
  /// Solves the stages in order, so that each sees the outputs of the compressed stages before it.
  /// `reference` holds the dense model's activations. Both are replaced by the block's output.
  void run_with_reference(const Block& block, Activations& activations, Activations& reference,
                          const StageTasks& tasks);
  /// Runs one task on the input of the language model head.
  void run_on_head(const FinalLayers& neck, const Activations& activations, StageTask& task);

  /// Sums the tokens of each of the block's experts over the ranks, and records them for the
  /// report.
  void report_experts(const std::vector<int64_t>& own_counts) const;

 private:
  class ReferencePass;

  [[nodiscard]] std::future<Block> read_ahead(int64_t index) const;
  /// Returns an observer that counts each expert's tokens. `counts` stays empty if none is routed.
  static std::function<void(const Routing&)> expert_counter(std::vector<int64_t>& counts);

  Job& job_;
  std::reference_wrapper<Backend> backend_;
  bool needs_float_ = false;  // The current block runs in float32.
  const Model& model_;
  int64_t index_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace burnish
