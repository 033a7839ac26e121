#pragma once

#include <set>

#include "model/layers/stage.h"

namespace burnish {

/// Consecutive sublayers of a block that take the residual stream from one state to the next.
struct SublayerRange {
  Interval sublayers;
  Interval stages;
  /// True if the last stage's output is only multiplied by `multiplier` and added to the residual
  /// stream, so that the range's output follows any change to it.
  bool ends_in_addition;
  float multiplier = 1;
};

/// One transformer block with its weights in memory. It is a list of sublayers, and each sublayer
/// is a list of stages. Calibration, evaluation, decoding and training all run it through
/// `forward`.
class Block {
 public:
  /// Callbacks that see the inside of a forward pass, like a forward hook in PyTorch.
  struct Hook {
    std::set<size_t> stages;
    /// Receives the input of each of `stages`, except that of an expert that has no tokens.
    std::function<void(size_t stage, const Tensor& input)> on_input;
    /// If true, the observed experts run on every token. The block's output does not change.
    bool all_tokens = false;
    /// Receives the routing once the experts have run. It may be null.
    std::function<void(const Routing& routing)> on_routing;
  };

  /// `parameters` must outlive the block.
  Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec);

  /// The stages are in the order of BlockSpec::stages.
  std::vector<Stage>& stages() { return stages_; }

  /// Returns one range for each sublayer. Parallel sublayers share a range.
  [[nodiscard]] std::vector<SublayerRange> sublayer_ranges() const;

  /// Replaces the batch's hidden states with the output of the block, or of one range, adds the
  /// named tensors that it sends, and extends the batch's KV caches. With `compute.only_records`,
  /// the output's values may be left unset.
  void forward(ComputeContext compute, Batch& batch, const Hook* hook = nullptr,
               const SublayerRange* range = nullptr) const;

  /// Runs only the stages that lead to what `hook` asks for, and does not change the batch.
  void observe(Backend& backend, const Batch& batch, const Hook& hook,
               const SublayerRange* range = nullptr) const;

  class Observation;

 private:
  class Run;

  struct Sublayer {
    std::shared_ptr<const SublayerKind> kind;  // The forward pass points into it.
    Interval stages;                           // The first of them holds the `pre_norm`.
    ForwardStep result;
    std::optional<Norm> output_norm;
    std::optional<Norm> post_norm;
    float multiplier;  // Includes the gate.
    float scale;
    bool parallel;
    StreamMixer mixer;  // Null without a hyper-connection.
  };

  std::vector<Stage> stages_;
  std::vector<Sublayer> sublayers_;
  Ranks* ranks_;
  bool needs_images_;
  std::optional<std::string> added_features_;
};

/// Does what `Block::observe` does, one stage at a time. A caller can thus advance two blocks in
/// lockstep, and need not hold every stage's input at once. All arguments must outlive this.
class Block::Observation {
 public:
  Observation(const Block& block, Backend& backend, const Batch& batch, const Hook& hook,
              const SublayerRange* range = nullptr);
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;
  ~Observation();

  /// Runs the next stage. Returns false once the hook has nothing more to see.
  bool step();
  /// Runs all the stages that are left.
  void finish();

 private:
  Batch with_images_;  // The samples that have images, if the block needs images.
  std::unique_ptr<Run> run_;
};

}  // namespace burnish
