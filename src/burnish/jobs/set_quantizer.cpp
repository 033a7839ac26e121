#include "jobs/set_quantizer.h"

#include "base/error.h"

namespace burnish {

SetQuantizer::SetQuantizer(Job& job, const StoredWeights& source, const Plan::Set& set,
                           std::vector<Linear*> linears)
    : job_(job), source_(source), set_(set), linears_(std::move(linears)) {
  const Encoding& encoding = set.encoding();
  const auto stats_at = [&](Side side) {
    return RangeStats(set.method->at(side), encoding.at(side)->grid, {});
  };
  if (set.method->algorithm->needs_data)
    hessian_.emplace(job.backend, set.layers[0].target.columns);
  if (encoding.has_scale(Side::kInput)) inputs_ = stats_at(Side::kInput);
  if (encoding.has_scale(Side::kOutput)) outputs_.assign(linears_.size(), stats_at(Side::kOutput));
}

void SetQuantizer::observe(const Batch& batch, const Tensor& input) {
  if (!set_.needs_data()) return;
  Backend& backend = job_.backend.approximate();
  const std::optional<Turn>& turn = linears_[0]->before;
  const Tensor x = turn ? (*turn)(backend, input) : input;
  if (hessian_) hessian_->add(backend, x);
  if (set_.method->weights.weighs_columns) columns_.add(backend, x);
  if (inputs_) observe_sequences(backend, batch, x, *inputs_);
  for (size_t i = 0; i < outputs_.size(); ++i) {
    const Linear& linear = *linears_[i];
    observe_sequences(backend, batch, ops::linear(backend, x, linear.weight, linear.bias),
                      outputs_[i]);
  }
}

Difference SetQuantizer::run(const TensorSink& sink) {
  const std::vector<QuantizedWeight> results = solve();
  Difference total;
  for (size_t i = 0; i < results.size(); ++i) {
    const Plan::Layer& layer = set_.layers[i];
    if (inputs_) store_scale(layer, Side::kInput, *inputs_, sink);
    if (!outputs_.empty()) store_scale(layer, Side::kOutput, outputs_[i], sink);
    const Weight written = store_slab(job_.backend, layer.target, 0, results[i], sink);
    const Difference error = job_.backend.difference(linears_[i]->weight, written);
    report_layer(job_.log, source_, layer, error);
    total += error;
    if (set_.method->algorithm->needs_data) linears_[i]->weight = written;
  }
  return total;
}

void SetQuantizer::reject_inputs(std::string_view type) const {
  throw InputError("{}: the inputs of {} overflow {}. The weights before it are out of range.",
                   source_.checkpoint().place(), set_.layers[0].name, type);
}

std::vector<QuantizedWeight> SetQuantizer::solve() {
  const std::optional<Hessian> hessian = std::exchange(hessian_, std::nullopt);
  if ((hessian && !hessian->finite(job_.backend)) || !columns_.finite()) reject_inputs("float32");
  StageProblem problem{.name = set_.layers[0].name,
                       .hessian = hessian ? &*hessian : nullptr,
                       .sweep = set_.method->sweep};
  for (const Linear* linear : linears_) problem.weights.push_back(std::get<Tensor>(linear->weight));
  problem.placements =
      fit_scales(job_.backend, problem.weights, set_.encoding().weights, set_.method->weights,
                 columns_.mean_squares(), problem.name, job_.log);
  return set_.method->algorithm->quantize(job_.backend, problem, job_.log);
}

void SetQuantizer::store_scale(const Plan::Layer& layer, Side side, const RangeStats& seen,
                               const TensorSink& sink) const {
  const QuantizedLayer& target = layer.target;
  const Tensor ends = seen.ranges();
  const Range range{ends.row<float>(0)[0], ends.row<float>(0)[1]};
  if (!std::isfinite(round_to(target.dtype, range.low) + round_to(target.dtype, range.high))) {
    reject_inputs(name_of(target.dtype));
  }
  if (range.magnitude() == 0) {
    throw InputError(
        "{}: every calibration {} was zero, so it has no scale. Use other data, or ignore the "
        "layer.",
        layer.name, side == Side::kInput ? "input" : "output");
  }
  store_quantizer(target, side,
                  InputQuantizer::calibrated(*target.encoding.at(side), range, target.dtype), sink);
}

void observe_sequences(Backend& backend, const Batch& batch, const Tensor& values,
                       RangeStats& stats) {
  int64_t row = 0;
  for (const Segment& segment : batch.segments) {
    const int64_t end = row + std::ssize(segment.ids);
    stats.add(backend, values.slice_rows(std::exchange(row, end), end));
  }
}

void report_layer(Log& log, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error) {
  if (!std::isfinite(error.error + error.norm)) {
    throw InputError(
        "{}: `{}` holds values too large to quantize. Check the model, or --ignore it.",
        source.checkpoint().place(), layer.source.weight().name);
  }
  log.detail("{}: weight error {:.2f}%", layer.name, 100 * error.relative());
}

}  // namespace burnish
