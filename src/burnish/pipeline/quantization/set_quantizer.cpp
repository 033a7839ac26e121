#include "pipeline/quantization/set_quantizer.h"

#include <numeric>

#include "algorithms/solvers/least_squares.h"
#include "base/error.h"
#include "execution/collectives.h"
#include "model/cost.h"

namespace burnish {
namespace {

// Activations at run time may exceed the calibrated range. E4M3 has exponent range to spare, so
// this headroom costs no precision.
constexpr float kInputHeadroom = 4;
// With one scale for a whole FP8 tensor, headroom is free only up to this multiple of a typical
// input. Beyond it, typical inputs would become subnormal.
constexpr float kFreeFp8Range = 1000;

float fp8_headroom(Range range, const ColumnStats& inputs, DType dtype) {
  const float free = kFreeFp8Range * nonzero_median(inputs.mean_magnitudes()) / range.magnitude();
  const float headroom = std::clamp(free, 1.0F, kInputHeadroom);
  return std::isfinite(round_to(dtype, headroom * range.magnitude())) ? headroom : 1;
}

// Quantizing also leaves zeros, so a quantized source counts as pruned only if half its weights are
// zero.
bool is_pruned(Context& context, const Plan::Layer& layer, const Tensor& weight) {
  if (layer.pruned) return true;
  const int64_t count = ops::count_nonzeros(context.backend, weight);
  const int64_t elements = element_count(weight.shape());
  const bool pruned =
      layer.source.weight().layer ? 2 * count <= elements : looks_pruned(count, elements);
  if (pruned) context.log.detail("{} looks pruned, so its zeros stay.", layer.name);
  return pruned;
}

bool is_zero(Backend& backend, const Hessian& hessian) {
  return std::ranges::all_of(hessian.diagonal(backend), [](float sum) { return sum == 0; });
}

}  // namespace

SetQuantizer::SetQuantizer(Context& context, const StoredWeights& source, const Plan::Set& set,
                           std::vector<Linear*> linears, LayerOutput output)
    : context_(context), source_(source), set_(set), linears_(std::move(linears)), output_(output) {
  const Encoding& encoding = set.encoding();
  const auto stats_at = [&](Side side) {
    return RangeStats(set.method->at(side), encoding.at(side)->grid, {});
  };
  if (encoding.has_scale(Side::kInput)) inputs_ = stats_at(Side::kInput);
  if (inputs_ && algorithm().is_own() && encoding.inputs->grid.floating &&
      encoding.inputs->grid.bits == 8 && !encoding.inputs->dynamic)
    fp8_inputs_.emplace();
  if (encoding.has_scale(Side::kOutput)) outputs_.assign(linears_.size(), stats_at(Side::kOutput));
}

double SetQuantizer::quantizing_cost(const Plan::Set& set) {
  std::vector<LinearSpec> stage;
  for (const Plan::Layer& layer : set.layers)
    stage.push_back({"", layer.target.columns, layer.target.rows});
  const Algorithm& algorithm = *set.method->algorithm;
  const std::optional<RangeSearch>& search = set.method->weights.search;
  return cost::reading(stage) +
         (algorithm.needs_data ? (algorithm.uses_reference ? 4 : 1) * cost::solving(stage) : 0) +
         (search ? cost::searching(stage, std::ssize(search->factors)) : 0);
}

void SetQuantizer::observe(const Tensor& x, std::span<const int64_t> lengths) {
  Backend& backend = context_.backend;
  if (set_.method->weights.weighs_columns) columns_.add(backend, x);
  if (inputs_) observe_sequences(backend, lengths, x, *inputs_);
  if (fp8_inputs_) fp8_inputs_->add(backend, x);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Linear& linear = *linears_[i];
    observe_sequences(backend, lengths, ops::linear(backend, x, linear.weight, linear.bias),
                      outputs_[i]);
  }
}

void SetQuantizer::merge() {
  if (set_.method->weights.weighs_columns) columns_.merge(context_.ranks);
  if (inputs_) inputs_->merge(context_.ranks);
  if (fp8_inputs_) fp8_inputs_->merge(context_.ranks);
  for (RangeStats& stats : outputs_) stats.merge(context_.ranks);
}

void SetQuantizer::write(std::span<const QuantizedWeight> results) {
  for (size_t i = 0; i < results.size(); ++i) {
    const Plan::Layer& layer = set_.layers[i];
    if (inputs_) store_scale(layer, Side::kInput, *inputs_);
    if (!outputs_.empty()) store_scale(layer, Side::kOutput, outputs_[i]);
    const Weight written = store_slab(context_.backend, layer.target, 0, results[i], output_.sink);
    report_layer(context_, source_, layer,
                 context_.backend.difference(linears_[i]->weight, written), output_.errors);
    if (set_.method->fits_outputs()) written_.push_back(written);
  }
}

void SetQuantizer::share(int owner) {
  if (needs_hessian()) install(owner);
}

void SetQuantizer::install(int owner) {
  written_.resize(linears_.size());
  for (size_t i = 0; i < linears_.size(); ++i) {
    broadcast(context_.backend, context_.ranks, written_[i], owner);
    linears_[i]->weight = std::move(written_[i]);
  }
}

void SetQuantizer::adopt(std::span<const QuantizedWeight> results) {
  if (context_.ranks.is_first()) write(results);
  install(0);
}

void SetQuantizer::reject_inputs(std::string_view type) const {
  throw InputError("{}: the inputs of {} overflow {}. The weights before it are out of range.",
                   source_.checkpoint().place(), set_.layers[0].name, type);
}

StageProblem SetQuantizer::problem() {
  if (!columns_.finite()) reject_inputs("float32");
  StageProblem problem{.name = set_.layers[0].name,
                       .signs = set_.allows_negative_scales(),
                       .sweep = set_.method->sweep,
                       .fishers = std::move(fishers_)};
  for (size_t i = 0; i < linears_.size(); ++i) {
    const Tensor& weight = problem.weights.emplace_back(std::get<Tensor>(linears_[i]->weight));
    if (set_.method->fits_outputs())
      problem.pruned.push_back(is_pruned(context_, set_.layers[i], weight));
  }
  problem.params = fit_scales(context_.backend, problem.weights, set_.encoding().weights,
                              set_.method->weights, columns_.mean_squares(), algorithm().is_own());
  return problem;
}

void SetQuantizer::solve(const CalibrationStats& statistics, SweepQueue* queue) {
  if (set_.method->auto_round) return;
  if (statistics.hessian != nullptr && !statistics.hessian->finite(context_.backend))
    reject_inputs("float32");
  StageProblem stated = problem();
  stated.statistics = statistics;
  stated.queue = queue;
  const Algorithm* chosen = &algorithm();
  if (observes() && statistics.tokens == 0) {
    chosen = &algorithm().without_data();
    for (const Plan::Layer& layer : set_.layers)
      context_.log.warn("No calibration token reached {}, so it is quantized without data.",
                        layer.name);
  } else if (statistics.hessian != nullptr && is_zero(context_.backend, *statistics.hessian)) {
    // GPTQ would treat every column as dead, and erase the layer.
    chosen = &algorithm().without_data();
    context_.log.warn("Every calibration input of {} was zero, so it is quantized without data.",
                      stated.name);
  }
  const std::vector<QuantizedWeight> results =
      chosen->quantize(context_.backend, stated, context_.log);
  Sweeper(context_.backend, queue).then([this, results] { write(results); });
}

std::vector<TunedLayer> SetQuantizer::tuned_layers() {
  const StageProblem stated = problem();
  std::vector<TunedLayer> layers;
  for (size_t i = 0; i < linears_.size(); ++i)
    layers.push_back({linears_[i], stated.params[i], stated.pruned[i]});
  return layers;
}

void SetQuantizer::store_scale(const Plan::Layer& layer, Side side, const RangeStats& seen) const {
  if (seen.empty())
    throw InputError("No calibration token reached {}, so it has no scale. {}", layer.name,
                     is_expert(layer.name) ? "Use more data, or --expert-tokens all."
                                           : "Give a --dataset with images.");
  const QuantizedLayer& target = layer.target;
  const Tensor ends = seen.ranges();
  Range range{ends.row<float>(0)[0], ends.row<float>(0)[1]};
  if (!std::isfinite(round_to(target.dtype, range.low) + round_to(target.dtype, range.high))) {
    reject_inputs(name_of(target.dtype));
  }
  if (range.magnitude() == 0) {
    context_.log.warn(
        "{}: every calibration {} was zero, so its scale is a placeholder. That is harmless if the "
        "layer before it is all zero. Otherwise, calibrate on more varied data.",
        layer.name, side == Side::kInput ? "input" : "output");
  }
  const Scheme& scheme = *target.encoding.at(side);
  if (side == Side::kInput && fp8_inputs_)
    range = range.scaled(fp8_headroom(range, *fp8_inputs_, target.dtype), DType::kF32);
  const bool has_headroom = algorithm().is_own() && scheme.grid.scaling == Scaling::kNested;
  store_quantizer(target, side,
                  has_headroom ? InputQuantizer::calibrated(
                                     scheme, range.scaled(kInputHeadroom, DType::kF32), DType::kF32)
                               : InputQuantizer::calibrated(scheme, range, target.dtype),
                  output_.sink);
}

void observe_sequences(Backend& backend, std::span<const int64_t> lengths, const Tensor& values,
                       RangeStats& stats) {
  if (values.rows() != std::reduce(lengths.begin(), lengths.end()))
    return stats.add(backend, values);
  int64_t row = 0;
  for (const int64_t length : lengths) {
    stats.add(backend, values.slice_rows(row, row + length));
    row += length;
  }
}

void report_layer(Context& context, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error, Figures& errors) {
  if (!std::isfinite(error.error + error.norm)) {
    throw InputError(
        "{}: `{}` holds values too large to quantize. Check the model, or --ignore it.",
        source.checkpoint().place(), layer.source.weight().name);
  }
  if (error.norm == 0 && !is_expert(layer.name))
    context.log.warn("{} is all zero in the source, as if it had never been written.", layer.name);
  errors[layer.name] = {error.error, error.norm};
  context.log.detail("{}: weight error {:.2f}%", layer.name, 100 * error.relative());
}

}  // namespace burnish
