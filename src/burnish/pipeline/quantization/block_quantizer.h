#pragma once

#include "pipeline/calibration/block_pass.h"
#include "pipeline/quantization/block_editor.h"
#include "pipeline/quantization/fisher_matrices.h"
#include "pipeline/quantization/set_quantizer.h"

namespace burnish {

/// Rotates, smooths and quantizes a model one block at a time. It leaves out the `streamed` sets,
/// which need no block in memory. The constructor builds the list of passes:
///
///   GPTQ:             quantize, forward
///   AWQ:              smooth, write the edits, quantize
///   AutoRound:        forward the reference, quantize, AutoRound, forward
///   refine, distill:  smooth, write the edits, choose the precision, quantize
///
/// llm-compressor's methods keep its order of work. They collect all of a block's statistics before
/// any of its layers is quantized. If a method solves for its weights, a block's input has come
/// through the quantized blocks before it. If weights are only rounded, it is the dense model's.
/// Smoothing always takes the dense model's activations. `refine` and `distill` solve a block's
/// stages in order, so each stage's statistics include the error of earlier stages. No method
/// simulates the quantization of activations while it calibrates.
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
  /// Whether some layers are solved and others only rounded. Calibration goes on with the dense
  /// weights of the rounded ones, and the output does not have those.
  [[nodiscard]] bool replays_dense_weights() const;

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
