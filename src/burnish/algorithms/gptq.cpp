// GPTQ as in llm-compressor: scales are fixed before the sweep, and groups stay contiguous whatever
// the order in which columns are rounded (`actorder: weight`).

#include "algorithms/algorithm.h"
#include "base/text.h"

namespace burnish {
namespace {

std::vector<QuantizedWeight> quantize(Backend& backend, const StageProblem& problem, Log& log) {
  const std::optional<HessianFactor> factor =
      factor_or_damp(backend, *problem.statistics.hessian, problem.sweep, problem.name, log);
  if (!factor) {
    log.warn("{}: the Hessian could not be factored at any damping; rounding to nearest instead.",
             problem.name);
  } else if (!factor->dead.empty()) {
    log.warn("{}: every calibration token was zero in {}, so the weights there are set to zero.",
             problem.name, count_of(std::ssize(factor->dead), "input column"));
  }
  std::vector<QuantizedWeight> results;
  for (const Tensor& weight : problem.weights) {
    const QuantParams& params = problem.params[results.size()];
    const bool pruned = !problem.pruned.empty() && problem.pruned[results.size()];
    results.push_back(
        {factor ? sweep_columns({backend, problem.queue}, weight, *factor, params, pruned)
                : ops::encode(backend, weight, params),
         params});
  }
  return results;
}

}  // namespace

constexpr Algorithm kGptqAlgorithm{.name = "gptq",
                                   .modifier = "GPTQModifier",
                                   .needs_data = true,
                                   .quantize = quantize,
                                   .takes_sweep_options = true};

}  // namespace burnish
