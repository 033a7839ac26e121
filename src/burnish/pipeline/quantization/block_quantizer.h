#pragma once

#include "pipeline/calibration/block_pass.h"
#include "pipeline/quantization/block_editor.h"
#include "pipeline/quantization/fisher_matrices.h"
#include "pipeline/quantization/set_quantizer.h"

namespace burnish {

/// Applies a plan's edits and quantizes its sets that are not streamed, one block at a time. The
/// constructor builds the list of passes.
///
/// As in llm-compressor, a block's statistics all come from its dense weights, and activations are
/// not quantized during calibration. Smoothing sees the dense model's activations. Everything else
/// sees activations that have come through the weights that GPTQ or AutoRound has chosen so far.
/// `refine` and `distill` differ: they solve the stages of a block in order.
class BlockQuantizer {
 public:
  /// The plan must outlive this object. `seed` is for AutoRound's batches.
  BlockQuantizer(const QuantizationPlan& plan, const DecoderSpec& spec, uint64_t seed);
  BlockQuantizer(const BlockQuantizer&) = delete;
  BlockQuantizer& operator=(const BlockQuantizer&) = delete;

  /// `fishers` may be null unless an algorithm needs Fisher matrices.
  void run(Job& job, const Model& model, std::span<const Sample> samples, const TensorSink& sink,
           FisherMatrices* fishers = nullptr);

  /// The cost and the memory of `run`, for samples of the given lengths.
  [[nodiscard]] double cost(const Model& model, const std::vector<int64_t>& lengths) const;
  [[nodiscard]] memory::MemoryEstimate memory(const Model& model,
                                              const std::vector<int64_t>& lengths,
                                              WorkSizes sizes) const;

 private:
  /// Returns null for a layer that stays dense or is streamed, and for a stage of only such layers.
  [[nodiscard]] const Plan::Set* set_of(const std::string& layer) const;
  [[nodiscard]] const Plan::Set* set_of(const std::vector<LinearSpec>& stage) const;
  [[nodiscard]] SetFinder set_finder() const;
  [[nodiscard]] int most_bits(const BlockSpec& block) const;

  BlockPass rotation_pass(const RotationEdit& edit);
  BlockPass smoothing_pass(const SmoothingEdit& edit, BlockPass::Inputs input, bool propagates);
  BlockPass write_edits_pass();
  BlockPass quantization_pass(BlockPass::Inputs input, bool solves);
  BlockPass auto_round_pass(uint64_t seed);

  BlockEditor& editor(BlockState& state);
  StageTasks start_quantizers(BlockState& state);
  void quantize_head(SequentialCalibrator& calibrator, const Activations& input,
                     const TensorSink& sink) const;

  const QuantizationPlan& plan_;
  std::map<std::string, const Plan::Set*> sets_;  // By the name of each layer.
  const Plan::Set* head_ = nullptr;
  PassList passes_;

  FisherMatrices* fishers_ = nullptr;
  // The passes over one block share these two.
  std::optional<BlockEditor> editor_;
  std::map<size_t, SetQuantizer> quantizers_;  // By stage.
};

}  // namespace burnish
