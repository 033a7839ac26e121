#pragma once

#include "execution/slab_passes.h"
#include "model/spec.h"

/// Estimates that weigh a job's parts in its one measure of progress. The unit is the time of one
/// floating-point operation inside a large product; slower work is priced in it.
namespace burnish::cost {

/// Trying one range on one weight.
inline constexpr double kTrial = 100;

double reading(const std::vector<LinearSpec>& layers);

/// One sequence through a block.
double forward(const BlockSpec& block, int64_t length);
/// The same up to the last layer's input, and each stage's Hessian.
double observing(const BlockSpec& block, int64_t length);
/// It beside the dense block, stage by stage, with their Hessians and drifts.
double reference_pass(const BlockSpec& block, int64_t length);
/// Forwards and back.
inline double learning(const BlockSpec& block, int64_t length) {
  return 3 * forward(block, length);
}
/// The factorisation and the sweeps for one stage.
double solving(const std::vector<LinearSpec>& stage);

/// Trying so many ranges for each of their scales.
double searching(const std::vector<LinearSpec>& stage, int64_t ranges);
/// Rounding them once, and weighing the error by a Hessian.
double trying(const std::vector<LinearSpec>& stage);
/// One smoothing or rotation, apart from its passes and searches.
double editing(const BlockSpec& block);

/// The head and the scores for some tokens.
double scoring(const DecoderSpec& model, int64_t tokens);
/// One new token for each of `rows` sequences that are `length` long.
double decoding(const DecoderSpec& model, int64_t rows, int64_t length);

/// A pass through the tower for images of those sizes.
double seeing(const DecoderSpec& model, const std::vector<int64_t>& patches);

}  // namespace burnish::cost
