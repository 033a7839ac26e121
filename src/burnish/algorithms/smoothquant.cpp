// SmoothQuant (arXiv 2211.10438) and logarithmic equalization (arXiv 2308.15987). As in
// llm-compressor, an input channel is measured by max - min, not by its largest magnitude.

#include "algorithms/smoothing.h"

#include "ops/ops.h"

namespace burnish {
namespace {

// A constant channel is left alone, and dividing by nearly zero would overflow F16.
float usable(float factor) { return factor > 0 ? std::max(factor, 1e-5F) : 1; }

std::vector<SmoothingCandidate> smooth(Backend& backend, const SmoothingProblem& problem) {
  std::vector<float> factors = problem.inputs.spreads();
  std::vector<float> widths(factors.size());
  for (const Tensor& weight : problem.weights) {
    const Tensor summary = ops::summarize_columns(backend, weight).host();
    for (size_t j = 0; j < widths.size(); ++j) {
      widths[j] = std::max(
          {widths[j], -2 * summary.row<float>(kLeast)[j], 2 * summary.row<float>(kGreatest)[j]});
    }
  }
  const float alpha = problem.options.strength;
  for (size_t j = 0; j < factors.size(); ++j) {
    if (widths[j] > 0) factors[j] = std::pow(factors[j], alpha) / std::pow(widths[j], 1 - alpha);
    factors[j] = usable(factors[j]);
  }
  return {{problem.tied(factors)}};
}

std::vector<SmoothingCandidate> equalize(Backend& /*backend*/, const SmoothingProblem& problem) {
  std::vector<float> factors = problem.inputs.spreads();
  for (float& factor : factors) factor = usable(factor / std::log2(2 + factor));
  return {{problem.tied(factors)}};
}

}  // namespace

constexpr Smoother kSmoothQuantSmoother{.name = "smoothquant", .propose = smooth};

constexpr Smoother kLogEqualizationSmoother{.name = "log_equalization", .propose = equalize};

}  // namespace burnish
