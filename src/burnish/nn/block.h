#pragma once

#include "nn/stage.h"

namespace burnish {

/// One transformer block with its weights in memory. Calibration, evaluation, decoding and training
/// all run this same list of stages.
class Block {
 public:
  using Observer = std::function<void(size_t stage, const Tensor& input)>;

  Block(Backend& backend, const Parameters& parameters, const BlockSpec& spec, int64_t index);

  explicit Block(std::vector<Stage> stages) : stages_(std::move(stages)) {}

  /// As BlockSpec::stages lists them.
  std::vector<Stage>& stages() { return stages_; }

  /// Replaces the batch's hidden states with the block's output, and extends its caches. An
  /// observer is shown each stage's input. If the engine only records, the output is left unset.
  void forward(Engine engine, Batch& batch, const Observer& observer = nullptr) const;

  /// Only shows `observer` those inputs, and leaves the batch alone. The last stage's linear
  /// layers are not run, since nothing observes their output.
  void observe(Backend& backend, const Batch& batch, const Observer& observer) const;

 private:
  Tensor reach_last_input(Engine engine, const Batch& batch, Flow& flow,
                          const Observer& observer) const;

  std::vector<Stage> stages_;
};

}  // namespace burnish
