#pragma once

#include "pipeline/calibration/activations.h"
#include "pipeline/calibration/engine.h"

namespace burnish {

/// Runs calibration samples through a native model with one block in memory at a time, and is the
/// source of its layer inputs. The ranks divide the samples.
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
  /// quantized source is decoded first.
  ///
  /// A visit must keep its results in the resume state, because the blocks that an interrupted run
  /// finished are skipped. If that run did not save `outputs`, they are recomputed by visiting
  /// those blocks with `replays` set. Such a visit logs nothing, and its changes to the state are
  /// dropped.
  void traverse(std::span<const Sample> samples, const Traversal& traversal,
                const std::vector<Activations*>& outputs,
                const std::function<void(Block& block, bool replays)>& visit);
  /// The index and the spec of the current block.
  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] const BlockSpec& spec() const { return model_.spec().block(index_); }

  /// Runs `activations` through the current block. With `propagates` they are replaced by its
  /// output, and without it there must be a hook. `cost` may be null.
  void pass(const Block& block, Activations& activations, bool propagates, PassCost cost,
            const Block::Hook* hook = nullptr, const SublayerRange* sublayers = nullptr);
  /// The batch that `pass` is running.
  [[nodiscard]] const Batch& batch() const { return *batch_; }

  /// Solves the tasks on the block's inputs. That may take several passes over the data if a task
  /// needs a Hessian, so `propagates` must then be false.
  void run(const Block& block, Activations& activations, bool propagates, PassCost cost,
           const StageTasks& tasks);
  /// Solves the stages in order, so that each sees the outputs of the compressed stages before it.
  /// `reference` holds the dense model's activations. Both are replaced by the block's output.
  void run_with_reference(const Block& block, Activations& activations, Activations& reference,
                          const StageTasks& tasks);
  /// Runs one task on the input of the language model head.
  void run_on_head(const FinalLayers& final_layers, const Activations& activations,
                   StageTask& task);

  /// Sums the tokens of each of the block's experts over the ranks, and records them for the
  /// report.
  void report_experts(const std::vector<int64_t>& own_counts) const;

 private:
  struct ReferenceRun;

  [[nodiscard]] std::future<Block> read_ahead(int64_t index) const;
  /// Returns a hook that counts each expert's tokens. `counts` stays empty if none is routed.
  static std::function<void(const Routing&)> expert_counter(std::vector<int64_t>& counts);

  Job& job_;
  std::reference_wrapper<Backend> backend_;
  bool needs_float_ = false;  // The current block runs in float32.
  const Model& model_;
  int64_t index_ = 0;
  const Batch* batch_ = nullptr;
};

}  // namespace burnish
