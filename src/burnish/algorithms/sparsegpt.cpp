// SparseGPT: the column sweep from the first column to the last, in which the kept weights
// compensate for those removed before them.

#include "algorithms/pruner.h"
#include "base/text.h"

namespace burnish {
namespace {

std::vector<Tensor> prune(Backend& backend, const PruningProblem& problem, Log& log) {
  const std::optional<HessianFactor> factor = factor_or_damp(
      backend, *problem.statistics.hessian, {problem.options.damping, false}, problem.name, log);
  if (!factor) {
    log.warn("{}: the Hessian could not be factored at any damping; pruning by magnitude instead.",
             problem.name);
  } else if (!factor->dead.empty()) {
    log.warn("{}: every calibration token was zero in {}, so the weights there are pruned first.",
             problem.name, count_of(std::ssize(factor->dead), "input column"));
  }
  std::vector<Tensor> results;
  for (const Tensor& weight : problem.weights) {
    const Sparsity& sparsity = problem.sparsities[results.size()];
    results.push_back(factor ? prune_columns({backend, problem.queue}, weight, *factor, sparsity,
                                             problem.options.slab_columns)
                             : remove_least(backend, weight, {}, sparsity, false));
  }
  return results;
}

}  // namespace

constexpr Pruner kSparseGptPruner{"sparsegpt", "SparseGPTModifier", Pruner::kHessian, prune};

}  // namespace burnish
