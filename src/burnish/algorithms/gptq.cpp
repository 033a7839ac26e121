// GPTQ as llm-compressor has it: scales are fixed before the sweep, and groups stay contiguous in
// whatever order the columns are rounded (`actorder: weight`).

#include "algorithms/algorithm.h"
#include "base/text.h"
#include "solvers/column_sweep.h"

namespace burnish {
namespace {

std::optional<HessianFactor> factor_hessian(Backend& backend, const StageProblem& problem,
                                            Log& log) {
  const auto [asked, active_first] = problem.sweep;
  std::vector<double> steps = {0.01, 0.1, 1};
  std::erase_if(steps, [least = asked](double step) { return step <= least; });
  steps.insert(steps.begin(), asked);
  for (const double damping : steps) {
    std::optional<HessianFactor> factor = problem.hessian->factor(backend, damping, active_first);
    if (!factor) continue;
    if (damping > asked) {
      log.warn("{}: the Hessian needed a damping of {}, not {}.", problem.name, damping, asked);
    }
    if (factor->dead_columns > 0) {
      log.warn("{}: no calibration token reached {}, whose weights become zero.", problem.name,
               count_of(factor->dead_columns, "input column"));
    }
    return factor;
  }
  log.warn("{}: the Hessian could not be factored at any damping; rounding to nearest instead.",
           problem.name);
  return std::nullopt;
}

std::vector<QuantizedWeight> quantize(Backend& backend, const StageProblem& problem, Log& log) {
  const std::optional<HessianFactor> factor = factor_hessian(backend, problem, log);
  std::vector<QuantizedWeight> results;
  for (const Tensor& weight : problem.weights) {
    const Placements& placements = problem.placements[results.size()];
    results.push_back({factor ? sweep_columns(backend, weight, *factor, placements)
                              : ops::encode(backend, weight, placements),
                       placements});
  }
  return results;
}

}  // namespace

const Algorithm& gptq_algorithm() {
  static constexpr Algorithm kAlgorithm{.name = "gptq", .needs_data = true, .quantize = quantize};
  return kAlgorithm;
}

}  // namespace burnish
