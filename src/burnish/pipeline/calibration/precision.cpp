// The part of SequentialCalibrator that chooses between reduced-precision matrix products and
// float32.
//
// A reduced-precision product may quantize all of a token's activations with one scale. Beside a
// massive activation, that scale is too coarse for the others, and a method that corrects errors
// would fit its weights to the noise.

#include "algorithms/stats/columns.h"
#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {
namespace {

constexpr int64_t kProbeTokens = 64;

// The first tokens of a batch's first sample. An image in a vision tower is taken whole.
Batch start_of(Backend& backend, const Batch& whole) {
  Batch batch = fetch(backend, whole);
  if (batch.image != nullptr) return batch;
  return batch.part(batch.segments[0], {0, std::min(kProbeTokens, batch.lengths()[0])});
}

// The squared relative error that reduced precision causes in a layer's output, as a mean over
// tokens.
double approximation_error(Backend& backend, const Tensor& input, const Weight& weight) {
  const Tensor exact = ops::linear(backend, input, weight, {});
  const Tensor approximate =
      ops::linear(backend.with_compute_type(ComputeType::kAny16Bit), input, weight, {});
  const std::vector<float> sizes = mean_squares_of_rows(backend, exact);
  const std::vector<float> errors =
      mean_squares_of_rows(backend, ops::subtract(backend, exact, approximate));
  double total = 0;
  for (size_t i = 0; i < sizes.size(); ++i) total += sizes[i] > 0 ? errors[i] / sizes[i] : 0;
  return total / static_cast<double>(sizes.size());
}

}  // namespace

// The limit is about the squared relative error of weights with `bits` bits. Only a small part of
// the noise ends up in the weights, since the fit averages it over the tokens.
void SequentialCalibrator::choose_precision(Block& block, const Activations& activations,
                                            int bits) {
  Backend& backend = job_.backend;
  if (&backend.with_compute_type(ComputeType::kAny16Bit) == &backend || activations.empty()) return;
  double largest = 0;
  Block::Hook hook{.on_input = [&](size_t stage, const Tensor& input) {
    const Weight& weight = block.stages()[stage].linears[0].weight;
    largest = std::max(largest, approximation_error(backend, input, weight));
  }};
  for (size_t stage = 0; stage < block.stages().size(); ++stage) hook.stages.insert(stage);
  block.observe(backend, start_of(backend, activations[0]), hook);

  needs_float_ = largest > std::ldexp(1, 2 * (1 - bits));
  backend_ = needs_float_ ? backend : backend.with_compute_type(ComputeType::kAny16Bit);
  if (needs_float_)
    job_.log.detail("Block {} has massive activations, so it is calibrated in float32.", index_);
}

}  // namespace burnish
