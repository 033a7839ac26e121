// The part of SequentialCalibrator that chooses between the back end's approximate products and
// float32.
//
// An approximate product rounds all of a token's inputs to one step. Beside a massive input, that
// step is too coarse for the others, and a method that aims would fit its weights to the noise.

#include "algorithms/stats/columns.h"
#include "pipeline/calibration/sequential_calibrator.h"

namespace burnish {
namespace {

constexpr int64_t kProbeTokens = 64;

// The start of a batch's first sequence. An image in a tower cannot be cut.
Batch start_of(Backend& backend, const Batch& whole) {
  Batch batch = fetch(backend, whole);
  if (batch.image != nullptr) return batch;
  batch.segments.resize(1);
  std::span<const int32_t>& ids = batch.segments[0].ids;
  ids = ids.first(std::min(kProbeTokens, std::ssize(ids)));
  for (Tensor* table : {&batch.hidden, &batch.rotation}) {
    if (table->defined()) *table = table->slice_rows(0, std::ssize(ids));
  }
  return batch;
}

// The mean over tokens of the squared relative error that approximating leaves in a layer's output.
double approximation_error(Backend& backend, const Tensor& input, const Weight& weight) {
  const Tensor exact = ops::linear(backend, input, weight, {});
  const Tensor approximate = ops::linear(backend.approximate(), input, weight, {});
  const std::vector<float> sizes = mean_squares_of_rows(backend, exact);
  const std::vector<float> errors =
      mean_squares_of_rows(backend, ops::subtract(backend, exact, approximate));
  double total = 0;
  for (size_t i = 0; i < sizes.size(); ++i) total += sizes[i] > 0 ? errors[i] / sizes[i] : 0;
  return total / static_cast<double>(sizes.size());
}

}  // namespace

// The limit is about the squared relative error of weights with that many bits. Only a small part
// of the noise ends up in the weights, since the fit averages it over the tokens.
void SequentialCalibrator::choose_arithmetic(Block& block, const Activations& stream, int bits) {
  Backend& backend = job_.backend;
  if (&backend.approximate() == &backend || stream.empty()) return;
  double largest = 0;
  Block::Observer observer{.on_input = [&](size_t stage, const Tensor& input) {
    const Weight& weight = block.stages()[stage].linears[0].weight;
    largest = std::max(largest, approximation_error(backend, input, weight));
  }};
  for (size_t stage = 0; stage < block.stages().size(); ++stage) observer.stages.insert(stage);
  block.observe(backend, start_of(backend, stream[0]), observer);

  needs_float_ = largest > std::ldexp(1, 2 * (1 - bits));
  backend_ = needs_float_ ? backend : backend.approximate();
  if (needs_float_)
    job_.log.detail("Block {} has massive inputs, so it is calibrated in float32.", index_);
}

}  // namespace burnish
