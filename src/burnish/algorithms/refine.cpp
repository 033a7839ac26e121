// `refine` is GPTQ's sweep with two changes. It targets the weights that best reproduce the dense
// model's outputs, and it chooses each group's scale by the loss that the sweep leaves. `distill`
// adds a Fisher matrix, with which output channels also compensate for each other's errors.

#include <algorithm>

#include "algorithms/algorithm.h"
#include "algorithms/solvers/least_squares.h"
#include "algorithms/solvers/row_sweep.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

// Returns the cost of each column's error after the other columns have compensated for it.
std::vector<float> remaining_importance(Backend& backend, const HessianFactor& factor) {
  const std::vector<float> pivots = backend.diagonal(factor.lower);
  const float median = nonzero_median(pivots);
  std::vector<float> importance(pivots.size());
  for (size_t i = 0; i < pivots.size(); ++i)
    importance[factor.order[i]] = pivots[i] / median * (pivots[i] / median);
  return importance;
}

std::vector<Tensor> targets_of(Backend& backend, const StageProblem& problem,
                               const LeastSquares& squares) {
  std::vector<Tensor> targets = squares.corrected_weights(problem.weights);
  for (size_t i = 0; i < targets.size() && problem.statistics.correlation != nullptr; ++i) {
    if (!problem.pruned[i]) continue;
    Tensor kept = ops::nonzero_mask(backend, problem.weights[i]);
    targets[i] = squares.fit_sparse({targets[i]}, [&](size_t, const Tensor&) { return kept; })[0];
  }
  return targets;
}

std::vector<QuantizedWeight> quantize(Backend& backend, const StageProblem& problem, Log& /*log*/) {
  const LeastSquares squares(backend, problem.statistics, problem.name);
  std::vector<Tensor> targets = targets_of(backend, problem, squares);
  const bool in_sweep = problem.searcher(0).searches_in_sweep() &&
                        std::count(problem.pruned.begin(), problem.pruned.end(), true) == 0;
  const HessianFactor factor = squares.factor(in_sweep ? problem.params[0].group_shape.columns : 1);
  const std::vector<float> importance = remaining_importance(backend, factor);

  std::vector<QuantizedWeight> results;
  for (size_t i = 0; i < targets.size(); ++i) {
    const ScaleSearcher searcher = problem.searcher(i);
    const bool uses_fisher = !problem.fishers.empty() && !problem.fishers[i].panels.empty() &&
                             searcher.searches() && !problem.pruned[i];
    const Sweeper sweeper{backend, uses_fisher ? nullptr : problem.queue};
    const RoundRows round = [&](const Tensor& rows) -> QuantizedWeight {
      if (in_sweep) return sweep_with_scale_search(sweeper, rows, factor, searcher);
      const QuantParams params = searcher.search(backend, rows, importance);
      return {sweep_columns(sweeper, rows, factor, params, problem.pruned[i]), params};
    };
    const Tensor target = std::exchange(targets[i], {});
    results.push_back(uses_fisher ? sweep_rows(backend, target, problem.fishers[i], round)
                                  : round(target));
  }
  return results;
}

}  // namespace

constexpr Algorithm kRefineAlgorithm{.name = "refine",
                                     .modifier = "RefineModifier",
                                     .needs_data = true,
                                     .quantize = quantize,
                                     .searches_scales = true,
                                     .uses_reference = true};

constexpr Algorithm kDistillAlgorithm = [] {
  Algorithm algorithm = kRefineAlgorithm;
  algorithm.name = "distill";
  algorithm.modifier = "DistillModifier";
  algorithm.fallback_without_gradients = &kRefineAlgorithm;
  return algorithm;
}();

}  // namespace burnish
