// Rounding errors are independent of each other, so the error of a layer's output is a sum over its
// input columns, and needs no matrix product.
//
// Errors are summed over all tokens, because a token with massive activations matters to all that
// follow it. Sizes come from mean magnitudes, which such a rare token changes far less.

#include "pipeline/quantization/fold_trial.h"

#include "quant/schemes/input_quantizer.h"

namespace burnish {
namespace {

constexpr std::array kExponents = {0.0F, 0.5F, 1.0F};
// The assumed squared size of a LoRA adapter's output, relative to its layer's output.
constexpr double kAdapterShare = 0.03;
// A fold that cuts the error by a fifth removes real outliers, so a far smaller adapter is assumed.
// Most models are served without an adapter, and SmolLM2 in W8A8 needs such folds.
constexpr double kErrorAfterRealGain = 0.8;
constexpr double kAdapterShareAfterRealGain = 1e-3;
// A subset of the output channels is enough to estimate a weight's error.
constexpr int64_t kSampledRows = 512;
constexpr int64_t kLeastSampledRows = 16;

Tensor sample_rows(Backend& backend, const Tensor& weight, int64_t wanted) {
  const int64_t count = std::min(wanted, weight.rows());
  std::vector<int32_t> rows;
  for (int64_t i = 0; i < count; ++i)
    rows.push_back(static_cast<int32_t>(i * weight.rows() / count));
  return ops::gather_rows(backend, weight, rows);
}

std::vector<float> column_mean_squares(Backend& backend, const Tensor& x) {
  ColumnStats columns;
  columns.add(backend, x);
  return columns.mean_squares();
}

double squared(double x) { return x * x; }

}  // namespace

FoldTrial::FoldTrial(Context& context, std::vector<Reader> readers, const ColumnStats& inputs,
                     const std::vector<float>& factors)
    : context_(context), readers_(std::move(readers)), inputs_(inputs) {
  for (const Reader& reader : readers_) {
    if (reader.set->encoding().inputs) input_scheme_ = reader.set->encoding().inputs;
  }
  for (const float exponent : kExponents) {
    Candidate& candidate = candidates_.emplace_back();
    for (const float factor : factors) candidate.factors.push_back(std::pow(factor, exponent));
  }
}

void FoldTrial::observe(const Tensor& input, std::span<const int64_t> /*lengths*/) {
  if (!input_scheme_) return;
  Backend& backend = context_.backend;
  for (auto& [factors, errors] : candidates_) {
    const auto inverses = map_to_vector(factors, [](float factor) { return 1 / factor; });
    const Tensor x = ops::scale(backend, input, {}, inverses);
    const auto quantize = InputQuantizer::calibrated(*input_scheme_, backend.range(x), x.dtype());
    errors.add(backend, ops::subtract(backend, x, quantize(backend, x)));
  }
}

void FoldTrial::merge() {
  for (Candidate& candidate : candidates_) candidate.input_errors.merge(context_.ranks);
}

double FoldTrial::output_error(const Reader& reader, const Candidate& candidate) const {
  Backend& backend = context_.backend;
  const Encoding& encoding = reader.set->encoding();
  const Tensor rows = sample_rows(backend, std::get<Tensor>(reader.linear->weight),
                                  std::max(kSampledRows / std::ssize(readers_), kLeastSampledRows));
  const Tensor exact = ops::scale(backend, rows, {}, candidate.factors);
  const Tensor stored = ops::to_dense(backend, exact, reader.set->layers[0].target.dtype);
  const Tensor rounded = ops::to_float(
      backend, ops::fake_quantize(backend, stored, fit_min_max(backend, stored, encoding.weights)));
  const std::vector<float> weights = column_mean_squares(backend, exact);
  const std::vector<float> weight_errors =
      column_mean_squares(backend, ops::subtract(backend, exact, rounded));
  const std::vector<float> inputs = inputs_.mean_squares();
  const std::vector<float> typical_inputs = inputs_.mean_magnitudes();
  const std::vector<float> input_errors = candidate.input_errors.mean_squares();

  double error = 0;
  double signal = 0;
  for (size_t j = 0; j < inputs.size(); ++j) {
    const double factor = candidate.factors[j];
    error += weight_errors[j] * (inputs[j] / squared(factor));
    if (encoding.inputs && !input_errors.empty()) error += double{weights[j]} * input_errors[j];
    signal += weights[j] * squared(typical_inputs[j] / factor);
  }
  return signal == 0 ? 0 : error / signal;
}

double FoldTrial::input_change(const Candidate& candidate) const {
  const std::vector<float> inputs = inputs_.mean_magnitudes();
  double change = 0;
  double size = 0;
  for (size_t j = 0; j < inputs.size(); ++j) {
    change += squared(inputs[j] / candidate.factors[j] - inputs[j]);
    size += squared(inputs[j]);
  }
  return size == 0 ? 0 : change / size;
}

// A tie goes to the milder candidate, and one that overflows never wins.
void FoldTrial::solve(const CalibrationStats& /*statistics*/, SweepQueue* /*queue*/) {
  std::vector<double> errors(candidates_.size());
  double least = INFINITY;
  for (size_t i = 0; i < candidates_.size(); ++i) {
    for (const Reader& reader : readers_)
      errors[i] += output_error(reader, candidates_[i]) / static_cast<double>(readers_.size());
    const bool real_gain = errors[i] < kErrorAfterRealGain * errors[0];
    const double share = real_gain ? kAdapterShareAfterRealGain : kAdapterShare;
    const double loss = errors[i] + share * input_change(candidates_[i]);
    if (loss < least) chosen_ = i;
    least = std::min(least, loss);
  }
}

}  // namespace burnish
