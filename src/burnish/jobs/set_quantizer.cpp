#include "jobs/set_quantizer.h"

#include "base/error.h"

namespace burnish {
namespace {

// Rounding leaves zeros too, so among decoded codes only a half shows pruning.
bool is_pruned(Job& job, const Plan::Layer& layer, const Tensor& weight) {
  if (layer.pruned) return true;
  const int64_t count = ops::count_nonzeros(job.backend, weight);
  const int64_t elements = element_count(weight.shape());
  const bool pruned =
      layer.source.weight().layer ? 2 * count <= elements : looks_pruned(count, elements);
  if (pruned) job.log.detail("{} looks pruned, so its zeros stay.", layer.name);
  return pruned;
}

}  // namespace

SetQuantizer::SetQuantizer(Job& job, const StoredWeights& source, const Plan::Set& set,
                           std::vector<Linear*> linears)
    : job_(job), source_(source), set_(set), linears_(std::move(linears)) {
  const Encoding& encoding = set.encoding();
  const auto stats_at = [&](Side side) {
    return RangeStats(set.method->at(side), encoding.at(side)->grid, {});
  };
  if (set.method->algorithm->needs_data && !set.method->algorithm->learns())
    hessian_.emplace(job.backend, set.layers[0].target.columns);
  if (encoding.has_scale(Side::kInput)) inputs_ = stats_at(Side::kInput);
  if (encoding.has_scale(Side::kOutput)) outputs_.assign(linears_.size(), stats_at(Side::kOutput));
}

void SetQuantizer::observe(const Batch& batch, const Tensor& input) {
  if (!observes()) return;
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

Difference SetQuantizer::write(std::span<const QuantizedWeight> results, const TensorSink& sink) {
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

StageProblem SetQuantizer::problem() {
  if (!columns_.finite()) reject_inputs("float32");
  StageProblem problem{.name = set_.layers[0].name, .sweep = set_.method->sweep};
  for (size_t i = 0; i < linears_.size(); ++i) {
    const Tensor& weight = problem.weights.emplace_back(std::get<Tensor>(linears_[i]->weight));
    if (set_.method->algorithm->needs_data)
      problem.pruned.push_back(is_pruned(job_, set_.layers[i], weight));
  }
  problem.placements =
      fit_scales(job_.backend, problem.weights, set_.encoding().weights, set_.method->weights,
                 columns_.mean_squares(), problem.name, job_.log);
  return problem;
}

std::vector<QuantizedWeight> SetQuantizer::solve() {
  const std::optional<Hessian> hessian = std::exchange(hessian_, std::nullopt);
  if (hessian && !hessian->finite(job_.backend)) reject_inputs("float32");
  StageProblem stated = problem();
  if (hessian) stated.hessian = &*hessian;
  return set_.method->algorithm->quantize(job_.backend, stated, job_.log);
}

std::vector<TunedLayer> SetQuantizer::tuned_layers() {
  const StageProblem stated = problem();
  std::vector<TunedLayer> layers;
  for (size_t i = 0; i < linears_.size(); ++i)
    layers.push_back({linears_[i], stated.placements[i], stated.pruned[i]});
  return layers;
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
