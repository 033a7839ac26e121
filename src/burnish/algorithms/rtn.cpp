// Round to nearest: llm-compressor's QuantizationModifier, byte for byte.

#include "algorithms/algorithm.h"

namespace burnish {
namespace {

std::vector<QuantizedWeight> quantize(Backend& /*backend*/, const StageProblem& problem,
                                      Log& /*log*/) {
  std::vector<QuantizedWeight> results;
  for (const Tensor& weight : problem.weights) {
    results.push_back({.params = problem.params[results.size()], .unrounded = weight});
  }
  return results;
}

}  // namespace

constexpr Algorithm kRtnAlgorithm{
    .name = "rtn", .modifier = "QuantizationModifier", .quantize = quantize};

}  // namespace burnish
