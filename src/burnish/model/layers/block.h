#pragma once

#include <set>

#include "model/layers/stage.h"

namespace burnish {

/// One transformer block with its weights in memory. Calibration, evaluation, decoding and training
/// all run this same list of stages.
class Block {
 public:
  struct Observer {
    std::set<size_t> stages;
    /// Is shown the input of each of those, unless it is an expert's and has no tokens.
    std::function<void(size_t stage, const Tensor& input)> on_input;
    /// Whether those experts are run on every token. The block's output is the same.
    bool all_tokens = false;
    /// Unless it is null, hears of the routing once the experts have run.
    std::function<void(const Routing& routing)> on_routing;
  };

  Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec, int64_t index);

  /// As BlockSpec::stages lists them.
  std::vector<Stage>& stages() { return stages_; }

  /// Some of its stages, which take the residual stream from one state to the next.
  struct Leg {
    Interval halves;
    Interval stages;
    /// Whether a change to the output of the last of them is the same change to the leg's.
    bool ends_plainly;
  };
  /// One for each half, unless those run side by side.
  [[nodiscard]] std::vector<Leg> legs() const;

  /// Replaces the batch's hidden states with the output of the block, or of one leg, and extends
  /// its caches. If the engine only records, the output may be left unset.
  void forward(ComputeContext compute, Batch& batch, const Observer* observer = nullptr,
               const Leg* leg = nullptr) const;

  /// Only runs what `observer` has to see, and leaves the batch alone.
  void observe(Backend& backend, const Batch& batch, const Observer& observer,
               const Leg* leg = nullptr) const;

  class Observation;

 private:
  class Run;

  // A Half whose stages are among the block's.
  struct Span {
    size_t begin;
    size_t end;
    std::function<Tensor(const BlockContext&, Flow&)> result;
    std::optional<Norm> after;
    std::optional<Norm> joined;
    float gate;
  };

  void add(Backend& backend, const Parameters& parameters, const Wrapping& wrapping, Half half);

  std::vector<Stage> stages_;
  std::vector<Span> halves_;
  bool parallel_;
  bool projects_;
  bool crosses_;
  std::optional<size_t> adds_extra_;
};

/// Does what `Block::observe` does, one stage at a time. A caller can thus advance two blocks in
/// lockstep, and need not hold every stage's input at once. All arguments must outlive this.
class Block::Observation {
 public:
  Observation(const Block& block, Backend& backend, const Batch& batch, const Observer& observer,
              const Leg* leg = nullptr);
  Observation(const Observation&) = delete;
  Observation& operator=(const Observation&) = delete;
  ~Observation();

  /// Runs the next stage. Returns false once the observer has nothing more to see.
  bool step();
  /// Runs all the stages that are left.
  void finish();

 private:
  Batch pictured_;  // For cross-attention: the sequences that have images.
  std::unique_ptr<Run> run_;
};

}  // namespace burnish
