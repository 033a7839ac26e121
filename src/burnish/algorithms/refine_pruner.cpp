// Finds the sparse weights that best reproduce the dense model's outputs. SparseGPT fixes each
// column once, whereas here the mask and all the values are optimised together.

#include "algorithms/pruner.h"
#include "algorithms/solvers/least_squares.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

std::vector<Tensor> prune(Backend& backend, const PruningProblem& problem, Log& /*log*/) {
  const LeastSquares squares(backend, problem.statistics, problem.name);
  std::vector<Tensor> nonzero;
  for (const Tensor& weight : problem.weights)
    nonzero.push_back(ops::nonzero_mask(backend, weight));
  const auto choose = [&](size_t i, const Tensor& scores) {
    const Tensor allowed = ops::masked(backend, scores, nonzero[i]);
    const Tensor kept = mask_of_largest(backend, allowed, problem.sparsities[i], false);
    return ops::nonzero_mask(backend, ops::masked(backend, allowed, kept));
  };
  std::vector<Tensor> results =
      squares.fit_sparse(squares.corrected_weights(problem.weights), choose);
  for (size_t i = 0; i < results.size(); ++i)
    results[i] = ops::to_dense(backend, results[i], problem.weights[i].dtype());
  return results;
}

}  // namespace

constexpr Pruner kRefinePruner{"refine", "RefinePruningModifier", Pruner::kErrorCorrelation, prune};

}  // namespace burnish
