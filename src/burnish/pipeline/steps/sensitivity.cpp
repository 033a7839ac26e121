// With g the gradient by a layer's outputs and x its input, an error E costs about the mean of
// (g E x)^2. Rounding errors are independent, so each counts on its own: by its row's g^2, and by
// what the sweep leaves of its column's x^2.

#include "pipeline/steps/sensitivity.h"

#include <numeric>
#include <set>

#include "algorithms/smoothing.h"
#include "algorithms/solvers/least_squares.h"
#include "algorithms/stats/columns.h"
#include "backend/training_backend.h"
#include "base/error.h"
#include "model/cost.h"
#include "pipeline/calibration/stage_rounds.h"

namespace burnish {
namespace {

std::vector<float> roots(std::vector<float> values) {
  for (float& value : values) value = std::sqrt(value);
  return values;
}

double weighing_cost(const BlockSpec& block) { return 16 * cost::reading(block.linears()); }

// What one layer's gradients and inputs have been. Each token's input counts by its gradient.
struct Heard {
  ColumnStats gradients;
  ColumnStats inputs;
  int64_t tokens = 0;
  std::optional<Hessian> hessian;  // For the first layer that reads an input.
};

class Sensitivities final : public BackwardPass::Listener {
 public:
  Sensitivities(Job& job, const Model& model, const Fit& fit)
      : job_(job), model_(model), fit_(fit), losses_(fit.units().size() * fit.encodings().size()) {
    for (size_t unit = 0; unit < fit.units().size(); ++unit) {
      for (const std::string& layer : fit.units()[unit].layers) units_[layer] = unit;
    }
  }

  void open(int64_t index) override {
    const std::vector<StageSpec> specs = model_.spec().blocks[index].stages();
    for (size_t stage = 0; stage < specs.size() && fit_.algorithm().needs_data; ++stage) {
      if (specs[stage].input != stage || specs[stage].role == StageSpec::kExpert) continue;
      const LinearSpec& reader = specs[stage].linears[0];
      heard_[reader.name].hessian.emplace(job_.backend, reader.inputs);
    }
  }

  void hear(const std::string& layer, const Tensor& input, const Tensor& gradient) override {
    Backend& backend = job_.backend.approximate();
    const Tensor x = ops::scale(backend, input, roots(mean_squares_of_rows(backend, gradient)), {});
    Heard& heard = heard_[layer];
    heard.gradients.add(backend, gradient);
    heard.inputs.add(backend, x);
    heard.tokens += x.rows();
    if (heard.hessian) heard.hessian->add(backend, x);
  }

  void close(int64_t index, Block& block) override {
    const BlockSpec& spec = model_.spec().blocks[index];
    for (const LinearSpec& linear : spec.linears()) merge(linear.name, heard_[linear.name]);
    const std::vector<StageSpec> specs = spec.stages();
    std::map<size_t, std::vector<float>> shares;  // By input.
    std::set<size_t> equalized;
    for (const Fold& fold : spec.folds()) {
      if (fit_.algorithm().uses_reference) equalized.insert(fold.stages.begin(), fold.stages.end());
    }
    for (size_t stage = 0; stage < specs.size(); ++stage) {
      const std::string& reader = specs[stage].linears[0].name;
      if (heard_[reader].hessian) shares[stage] = shares_left(reader, heard_[reader]);
      for (const Linear& linear : block.stages()[stage].linears) {
        if (units_.contains(linear.name) && turn_++ % job_.ranks.count() == job_.ranks.own())
          weigh(linear, heard_[linear.name], shares[specs[stage].input], equalized.contains(stage));
      }
    }
    heard_.clear();
    job_.log.advance(weighing_cost(spec));
  }

  [[nodiscard]] Fit::Losses losses() const {
    const std::vector<double> totals = job_.ranks.totals(losses_);
    if (std::reduce(totals.begin(), totals.end()) == 0) {
      throw InputError(
          "--fit has nothing to choose by: on this data, no layer changes a prediction. Give it "
          "rows of at least two tokens.");
    }
    const int64_t schemes = std::ssize(fit_.encodings());
    Fit::Losses losses;
    auto next = totals.begin();
    for (const Fit::Unit& unit : fit_.units()) {
      losses[unit.layers[0]] = {next, next + schemes};
      next += schemes;
      job_.log.detail("{}: relative loss in each scheme: {}", unit.layers[0],
                      Json::array_of(losses[unit.layers[0]]).dump());
    }
    return losses;
  }

 private:
  void merge(const std::string& layer, Heard& heard) const {
    heard.gradients.merge(job_.ranks);
    heard.inputs.merge(job_.ranks);
    heard.tokens = job_.ranks.total(heard.tokens);
    if (heard.hessian) heard.hessian->merge(job_.backend, job_.ranks, Transport::kEveryone);
    if (!heard.gradients.finite() || !heard.inputs.finite())
      throw InputError("The gradients of {} overflow. The model's weights are out of range.",
                       layer);
  }

  // Of each column's error, once the others have made up for it.
  [[nodiscard]] std::vector<float> shares_left(const std::string& layer, const Heard& heard) const {
    if (heard.tokens == 0) return {};
    const LeastSquares squares(job_.backend, {&*heard.hessian, nullptr, heard.tokens}, layer);
    const HessianFactor factor = squares.factor(1);
    const std::vector<float> pivots = job_.backend.diagonal(factor.lower);
    std::vector<float> shares(pivots.size());
    for (size_t i = 0; i < pivots.size(); ++i)
      shares[factor.order[i]] = pivots[i] * pivots[i] / squares.importance()[factor.order[i]];
    return shares;
  }

  void weigh(const Linear& linear, const Heard& heard, const std::vector<float>& shares,
             bool equalized) {
    Backend& backend = job_.backend;
    const std::vector<float> rows = heard.gradients.mean_squares();
    const double all_rows = std::accumulate(rows.begin(), rows.end(), 0.0);
    if (all_rows == 0) return;
    std::vector<float> columns = heard.inputs.mean_squares();
    for (size_t j = 0; j < shares.size(); ++j) columns[j] *= shares[j];
    const double unit = static_cast<double>(heard.tokens * std::ssize(rows)) / all_rows;

    const auto& weight = std::get<Tensor>(linear.weight);
    Tensor exact = ops::to_float(backend, weight);
    if (equalized) {  // Or else a few massive inputs would seem to decide everything.
      const std::vector<float> factors =
          equalizer().propose(backend, {.weights = {exact}, .inputs = heard.inputs})[0].factors;
      exact = ops::scale(backend, exact, {}, factors);
      for (size_t j = 0; j < factors.size(); ++j) columns[j] /= factors[j] * factors[j];
    }
    size_t place = units_.at(linear.name) * fit_.encodings().size();
    for (const Encoding& encoding : fit_.encodings()) {
      const ScaleSearcher searcher(fit_min_max(backend, exact, encoding.weights), weight.dtype(),
                                   weight.columns(), true);
      const Tensor rounded =
          ops::fake_quantize(backend, exact, searcher.place(backend, exact, columns));
      const Tensor error =
          ops::scale(backend, ops::subtract(backend, exact, rounded), roots(rows), roots(columns));
      losses_[place++] += unit * backend.training().squared_norm(error, {});
    }
  }

  Job& job_;
  const Model& model_;
  const Fit& fit_;
  std::map<std::string, size_t> units_;  // Of each layer.
  std::vector<double> losses_;           // This rank's, for each unit and scheme.
  std::map<std::string, Heard> heard_;
  int64_t turn_ = 0;
};

}  // namespace

Fit::Losses measure_losses(Job& job, const Model& model, const Fit& fit,
                           std::span<const Sample> rows, uint64_t seed,
                           BackwardPass::Listener* fellow) {
  job.log.begin("measuring sensitivity");
  Sensitivities sensitivities(job, model, fit);
  std::vector<BackwardPass::Listener*> listeners = {&sensitivities};
  if (fellow != nullptr) listeners.push_back(fellow);
  BackwardPass(job, model).run(rows, seed, listeners);
  return sensitivities.losses();
}

double weighing_cost(const Model& model) {
  double total = 0;
  for (const BlockSpec& block : model.spec().blocks) total += weighing_cost(block);
  return total;
}

// The Hessians, a factor of one, and four copies of a layer.
int64_t weighing_memory(const Model& model) {
  const BlockSpec& block = model.spec().largest_block();
  int64_t floats = 0;
  for (const LinearSpec& linear : block.linears())
    floats = std::max(floats, linear.inputs * std::max(linear.inputs, 4 * linear.outputs));
  return memory::kFloat * (hessian_floats(block) + floats);
}

}  // namespace burnish
