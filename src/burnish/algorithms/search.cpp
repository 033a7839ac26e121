// A data-free method: each group gets the scale with the least rounding error, and each weight its
// nearest code.

#include "algorithms/algorithm.h"

namespace burnish {
namespace {

std::vector<QuantizedWeight> quantize(Backend& backend, const StageProblem& problem, Log& /*log*/) {
  std::vector<QuantizedWeight> results;
  for (size_t i = 0; i < problem.weights.size(); ++i) {
    // Unlike `rtn`, this method does not round the quotients to the weight's type.
    const Tensor exact = ops::to_float(backend, problem.weights[i]);
    results.push_back(
        {.params = problem.searcher(i).search(backend, exact, {}), .unrounded = exact});
  }
  return results;
}

}  // namespace

constexpr Algorithm kSearchAlgorithm{
    .name = "search", .modifier = "SearchModifier", .quantize = quantize, .searches_scales = true};

}  // namespace burnish
