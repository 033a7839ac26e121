// Let g be the gradient of a layer's output and x its input. A weight error E then adds about the
// mean of (g E x)^2 to the loss. Rounding errors are independent, so each is weighted separately:
// by its output channel's g^2, and by the part of its input channel's x^2 that GPTQ cannot correct.

#include "pipeline/quantization/sensitivity.h"

#include <numeric>
#include <set>

#include "algorithms/smoothing.h"
#include "algorithms/solvers/least_squares.h"
#include "algorithms/stats/columns.h"
#include "backend/training_backend.h"
#include "base/error.h"
#include "model/cost.h"
#include "pipeline/calibration/engine.h"

namespace burnish {
namespace {

std::vector<float> roots(std::vector<float> values) {
  for (float& value : values) value = std::sqrt(value);
  return values;
}

double sensitivity_cost(const BlockSpec& block) { return 16 * cost::reading(block.linears()); }

// The statistics of one layer. Each token's input is weighted by the size of its gradient.
struct LayerStats {
  ColumnStats gradients;
  ColumnStats inputs;
  int64_t tokens = 0;
  std::optional<Hessian> hessian;  // Only the first layer that reads an input has one.
};

class Sensitivities final : public BackwardPass::Listener {
 public:
  Sensitivities(Context& context, const Model& model, const Fit& fit)
      : context_(context),
        model_(model),
        fit_(fit),
        losses_(fit.units().size() * fit.encodings().size()) {
    for (size_t unit = 0; unit < fit.units().size(); ++unit) {
      for (const std::string& layer : fit.units()[unit].layers) units_[layer] = unit;
    }
  }

  void open(int64_t index) override {
    const std::vector<StageSpec> specs = model_.spec().blocks[index].stages();
    for (size_t stage = 0; stage < specs.size() && fit_.algorithm().needs_data; ++stage) {
      if (specs[stage].input != stage || specs[stage].role == StageSpec::kExpert) continue;
      const LinearSpec& reader = specs[stage].linears[0];
      stats_[reader.name].hessian.emplace(context_.backend, reader.inputs);
    }
  }

  void add_gradient(const std::string& layer, const Tensor& input,
                    const Tensor& gradient) override {
    Backend& backend = context_.backend.with_compute_type(ComputeType::kAny16Bit);
    const Tensor x = ops::scale(backend, input, roots(mean_squares_of_rows(backend, gradient)), {});
    LayerStats& stats = stats_[layer];
    stats.gradients.add(backend, gradient);
    stats.inputs.add(backend, x);
    stats.tokens += x.rows();
    if (stats.hessian) stats.hessian->add(backend, x);
  }

  void close(int64_t index, Block& block) override {
    const BlockSpec& spec = model_.spec().blocks[index];
    for (const LinearSpec& linear : spec.linears()) merge(linear.name, stats_[linear.name]);
    const std::vector<StageSpec> specs = spec.stages();
    std::map<size_t, std::vector<float>> shares;  // By the index of the input.
    std::set<size_t> equalized;
    for (const Fold& fold : spec.folds()) {
      if (fit_.algorithm().uses_reference) equalized.insert(fold.stages.begin(), fold.stages.end());
    }
    for (size_t stage = 0; stage < specs.size(); ++stage) {
      const std::string& reader = specs[stage].linears[0].name;
      if (stats_[reader].hessian) shares[stage] = shares_left(reader, stats_[reader]);
      for (const Linear& linear : block.stages()[stage].linears) {
        if (units_.contains(linear.name) &&
            next_owner_++ % context_.ranks.count() == context_.ranks.own())
          add_losses(linear, stats_[linear.name], shares[specs[stage].input],
                     equalized.contains(stage));
      }
    }
    stats_.clear();
    context_.log.advance(sensitivity_cost(spec));
  }

  [[nodiscard]] Fit::Losses losses() const {
    const std::vector<double> totals = context_.ranks.totals(losses_);
    if (std::reduce(totals.begin(), totals.end()) == 0) {
      throw InputError(
          "--fit has nothing to choose by: on this data, no layer changes a prediction. Give it "
          "samples of at least two tokens.");
    }
    const int64_t schemes = std::ssize(fit_.encodings());
    Fit::Losses losses;
    auto next = totals.begin();
    for (const Fit::Unit& unit : fit_.units()) {
      losses[unit.layers[0]] = {next, next + schemes};
      next += schemes;
      context_.log.detail("{}: relative loss in each scheme: {}", unit.layers[0],
                          Json::array_of(losses[unit.layers[0]]).dump());
    }
    return losses;
  }

 private:
  void merge(const std::string& layer, LayerStats& stats) const {
    stats.gradients.merge(context_.ranks);
    stats.inputs.merge(context_.ranks);
    stats.tokens = context_.ranks.total(stats.tokens);
    if (stats.hessian) stats.hessian->merge(context_.backend, context_.ranks, Transport::kEveryone);
    if (!stats.gradients.finite() || !stats.inputs.finite())
      throw InputError("The gradients of {} overflow. The model's weights are out of range.",
                       layer);
  }

  // The fraction of each input channel's error that is left after the other channels correct it.
  [[nodiscard]] std::vector<float> shares_left(const std::string& layer,
                                               const LayerStats& stats) const {
    if (stats.tokens == 0) return {};
    const LeastSquares squares(context_.backend, {&*stats.hessian, nullptr, stats.tokens}, layer);
    const HessianFactor factor = squares.factor(1);
    const std::vector<float> pivots = context_.backend.diagonal(factor.lower);
    std::vector<float> shares(pivots.size());
    for (size_t i = 0; i < pivots.size(); ++i)
      shares[factor.order[i]] = pivots[i] * pivots[i] / squares.importance()[factor.order[i]];
    return shares;
  }

  void add_losses(const Linear& linear, const LayerStats& stats, const std::vector<float>& shares,
                  bool equalized) {
    Backend& backend = context_.backend;
    const std::vector<float> rows = stats.gradients.mean_squares();
    const double all_rows = std::accumulate(rows.begin(), rows.end(), 0.0);
    if (all_rows == 0) return;
    std::vector<float> columns = stats.inputs.mean_squares();
    for (size_t j = 0; j < shares.size(); ++j) columns[j] *= shares[j];
    const double unit = static_cast<double>(stats.tokens * std::ssize(rows)) / all_rows;

    const auto& weight = std::get<Tensor>(linear.weight);
    Tensor exact = ops::to_float(backend, weight);
    if (equalized) {  // Otherwise a few massive activations would dominate the estimate.
      const std::vector<float> factors =
          kEqualizer.propose(backend, {.weights = {exact}, .inputs = stats.inputs})[0].factors;
      exact = ops::scale(backend, exact, {}, factors);
      for (size_t j = 0; j < factors.size(); ++j) columns[j] /= factors[j] * factors[j];
    }
    size_t place = units_.at(linear.name) * fit_.encodings().size();
    for (const Encoding& encoding : fit_.encodings()) {
      const ScaleSearcher searcher(fit_min_max(backend, exact, encoding.weights), weight.dtype(),
                                   weight.columns(), true);
      const Tensor rounded =
          ops::fake_quantize(backend, exact, searcher.search(backend, exact, columns));
      const Tensor error =
          ops::scale(backend, ops::subtract(backend, exact, rounded), roots(rows), roots(columns));
      losses_[place++] += unit * backend.training().squared_norm(error, {});
    }
  }

  Context& context_;
  const Model& model_;
  const Fit& fit_;
  std::map<std::string, size_t> units_;  // The index of each layer's unit.
  std::vector<double> losses_;           // This rank's sums, for each unit and scheme.
  std::map<std::string, LayerStats> stats_;
  int64_t next_owner_ = 0;
};

}  // namespace

Fit::Losses measure_losses(Job& job, const Model& model, const Fit& fit,
                           std::span<const Sample> samples, uint64_t seed,
                           std::vector<BackwardPass::Listener*> listeners) {
  job.log.begin("measuring sensitivity");
  Sensitivities sensitivities(job, model, fit);
  listeners.insert(listeners.begin(), &sensitivities);
  BackwardPass(job, model).run(samples, seed, listeners);
  return sensitivities.losses();
}

double sensitivity_cost(const Model& model) {
  return sum_over(model.spec().blocks,
                  [](const BlockSpec& block) { return sensitivity_cost(block); });
}

// The Hessians, and either one Cholesky factor or four copies of a layer.
int64_t sensitivity_memory(const Model& model) {
  const BlockSpec& block = model.spec().largest_block();
  const auto floats = [](auto& one) { return one.inputs * std::max(one.inputs, 4 * one.outputs); };
  return memory::kFloat * (hessian_floats(block) + max_over(block.linears(), floats));
}

}  // namespace burnish
