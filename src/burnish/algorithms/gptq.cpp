// GPTQ with llm-compressor's defaults: min-max scales fixed before the sweep, and the most active
// columns rounded first while groups stay contiguous (`actorder: weight`).

#include "algorithms/algorithm.h"
#include "base/text.h"
#include "solvers/column_sweep.h"

namespace burnish {
namespace {

// As shares of the Hessian's mean diagonal.
constexpr double kDamping = 0.01;

std::optional<HessianFactor> factor_hessian(Backend& backend, const StageProblem& problem,
                                            Log& log) {
  for (const double damping : {kDamping, 10 * kDamping, 100 * kDamping}) {
    std::optional<HessianFactor> factor = problem.hessian->factor(backend, damping);
    if (!factor) continue;
    if (damping > kDamping) {
      log.warn("{}: the Hessian needed a damping of {}, not {}.", problem.name, damping, kDamping);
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
    const Placements placements = problem.min_max(backend, results.size());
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
