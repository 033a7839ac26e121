// Wanda (arXiv 2306.11695): each row loses the weights with the least magnitude times input norm.
// The other weights do not change.

#include "algorithms/pruner.h"

namespace burnish {
namespace {

std::vector<Tensor> prune(Backend& backend, const PruningProblem& problem, Log& /*log*/) {
  std::vector<Tensor> results;
  for (const Tensor& weight : problem.weights) {
    results.push_back(
        remove_least(backend, weight, problem.norms, problem.sparsities[results.size()], true));
  }
  return results;
}

}  // namespace

constexpr Pruner kWandaPruner{"wanda", "WandaPruningModifier", Pruner::kNorms, prune};

}  // namespace burnish
