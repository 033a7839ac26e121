#pragma once

// A calibration step is a list of passes, which all run on one block before the next is loaded.
// The step is executed, timed and sized from that list.

#include "model/memory.h"
#include "pipeline/calibration/sequential_calibrator.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// What a pass works on. The activations are the block's input until a pass propagates them.
struct BlockState {
  Job& job;
  const Model& model;
  SequentialCalibrator& calibrator;
  Block& block;
  Activations& activations;  // These have come through the blocks as earlier passes left them.
  Activations& reference;    // These have come through the dense blocks.
  const TensorSink& sink;
  const std::optional<Model>& finished;  // While a block is replayed, the output so far.
};

/// One block of the language model and the lengths of the calibration samples, for estimates.
struct BlockWorkload {
  BlockWorkload(const Model& model, int64_t index, const std::vector<int64_t>& lengths,
                WorkSizes sizes = {});

  /// The sum of `cost` over the samples.
  [[nodiscard]] double for_samples(SequentialCalibrator::PassCost cost) const;
  [[nodiscard]] int64_t weights() const { return weight_count(spec.linears()); }
  /// The memory of one batch on its way through the block.
  [[nodiscard]] int64_t batch_bytes() const { return memory::forward(sizes, spec, lengths); }

  const Model& model;
  int64_t index;
  const BlockSpec& spec;
  std::vector<std::vector<LinearSpec>> stages;
  const std::vector<int64_t>& lengths;
  WorkSizes sizes;
};

/// The bytes that a pass holds, by purpose. Each pass reuses the memory of the passes before it, so
/// a list needs the maximum of each member.
struct PassMemory {
  [[nodiscard]] int64_t total() const {
    return weights + statistics + results + std::max(batch, stage);
  }

  int64_t weights = 0;     // The block, and any copies of its weights.
  int64_t statistics = 0;  // Hessians and queued column sweeps.
  int64_t results = 0;     // What is kept until the whole block is finished.
  int64_t batch = 0;       // Scratch space while a batch runs.
  int64_t stage = 0;       // Scratch space while a stage is solved.
};

struct BlockPass {
  enum Inputs { kNoData = 0, kCompressed = 1, kReference = 2, kBoth = 3 };

  Inputs uses = kNoData;
  std::function<void(BlockState& state)> run;
  /// In the units of model/cost.h. This and `memory` may be null if there is nothing to count.
  std::function<double(const BlockWorkload& work)> cost;
  std::function<PassMemory(const BlockWorkload& work)> memory;
  /// Changes the activations as `run` did, for a block that an interrupted run finished. If this is
  /// null, `run` is repeated with a sink that writes nothing.
  std::function<void(BlockState& state)> replay;
};

struct PassList {
  /// Runs the passes on each block. Returns the activations as the last block's passes left them.
  /// `sink` writes the planned `output`. Both are null if the passes write nothing.
  Activations run(SequentialCalibrator& calibrator, std::span<const Sample> samples,
                  const Plan* output = nullptr, const TensorSink& sink = nullptr) const;

  /// The cost of `run` on the language model's blocks, for samples of the given lengths.
  [[nodiscard]] double cost(const Model& model, const std::vector<int64_t>& lengths) const;
  /// What the passes need for one block, or `floor` where that is more.
  [[nodiscard]] PassMemory memory(const BlockWorkload& work, PassMemory floor = {}) const;
  /// The size of the activations that are cached between blocks.
  [[nodiscard]] int64_t cached_bytes(const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] bool uses(BlockPass::Inputs inputs) const;

  SequentialCalibrator::Traversal traversal;
  std::vector<BlockPass> passes;
};

/// Returns the block's linear layers whose names are keys of `selected`, by the index of the stage.
std::map<size_t, std::vector<Linear*>> linears_by_stage(Block& block, const auto& selected) {
  std::map<size_t, std::vector<Linear*>> stages;
  for (size_t i = 0; i < block.stages().size(); ++i) {
    for (Linear& linear : block.stages()[i].linears) {
      if (selected.contains(linear.name)) stages[i].push_back(&linear);
    }
  }
  return stages;
}

/// Whether a later block needs the current block's output, if only the first `end` blocks of the
/// language model are compressed. The head counts as a block after the last.
bool needs_output(const SequentialCalibrator& calibrator, int64_t end);

/// Replaces the activations or the reference activations with the block's output, if
/// `needs_output`.
BlockPass forward_pass(BlockPass::Inputs which, int64_t end = INT64_MAX);

/// Replays a pass that solved for weights. The block takes its norms, its biases and the weights of
/// the layers that `is_written` selects from the finished output. With `uses_reference`, both kinds
/// of activations are also propagated, as in `run_with_reference`.
void replay_solves(BlockState& state, bool uses_reference,
                   const std::function<bool(const std::string& layer)>& is_written);

/// Calls `choose_precision`, with the bit width that `bits_of` gives for the block.
BlockPass precision_pass(std::function<int(const BlockSpec& block)> bits_of);

}  // namespace burnish
