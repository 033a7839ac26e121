#pragma once

#include "execution/slab_passes.h"
#include "model/spec.h"

/// Time estimates, which weight the parts of a job in its progress bar. The unit is the time of one
/// floating-point operation in a large matrix product.
namespace burnish::cost {

/// The cost of trying one clipping range on one weight.
inline constexpr double kTrial = 100;

/// Reading the layers' weights from the checkpoint.
double reading(const std::vector<LinearSpec>& layers);

/// The forward pass of one sample through a block.
double forward(const BlockSpec& block, int64_t length);
/// The forward pass up to the last layer's input, and the update of each stage's Hessian.
double hessian_pass(const BlockSpec& block, int64_t length);
/// Running the compressed and the dense block stage by stage, and collecting Hessians and error
/// correlations.
double reference_pass(const BlockSpec& block, int64_t length);
/// A forward and a backward pass.
inline double forward_backward(const BlockSpec& block, int64_t length) {
  return 3 * forward(block, length);
}
/// The Cholesky factorisation and GPTQ's column sweeps for one stage.
double solving(const std::vector<LinearSpec>& stage);

/// Trying `ranges` clipping ranges for each scale of a stage's layers.
double searching(const std::vector<LinearSpec>& stage, int64_t ranges);
/// Quantizing a stage's layers once, and weighting the error by a Hessian.
double trial_quantization(const std::vector<LinearSpec>& stage);
/// One smoothing or rotation, apart from its passes and searches.
double editing(const BlockSpec& block);

/// Running the head on `tokens` tokens, and scoring the logits.
double scoring(const DecoderSpec& model, int64_t tokens);
/// Decoding one new token for each of `samples` sequences of `length` tokens.
double decoding(const DecoderSpec& model, int64_t samples, int64_t length);

/// Running the vision tower on images with these numbers of patches.
double vision_tower(const DecoderSpec& model, const std::vector<int64_t>& patches);

}  // namespace burnish::cost
