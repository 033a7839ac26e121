// Magnitude pruning removes the smallest weights of each matrix, and needs no data.

#include "algorithms/pruner.h"

namespace burnish {
namespace {

std::vector<Tensor> prune(Backend& backend, const PruningProblem& problem, Log& /*log*/) {
  std::vector<Tensor> results;
  for (const Tensor& weight : problem.weights) {
    results.push_back(remove_least(backend, weight, {}, problem.sparsities[results.size()], false));
  }
  return results;
}

}  // namespace

constexpr Pruner kMagnitudePruner{"magnitude", "MagnitudePruningModifier", Pruner::kNothing, prune};

}  // namespace burnish
