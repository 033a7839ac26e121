// AWQ (arXiv 2306.00978) with llm-compressor's candidates. llm-compressor runs the layers' parent
// module on all the data for each candidate. This takes the layers' own output error from the
// Hessian instead: |X E^T|^2 = trace(H E^T E). The two agree for a layer that is its own parent.
// For other layers, the best few candidates are returned, and AwqSearch runs only those.

#include <map>

#include "algorithms/smoothing.h"
#include "algorithms/solvers/scales.h"
#include "base/threads.h"

namespace burnish {
namespace {

using Factors = std::vector<float>;

// Returns each column's mean weight magnitude, relative to the largest magnitude in each group.
Factors relative_magnitudes(Backend& backend, const SmoothingProblem& problem) {
  const GroupShape group_shape = problem.scheme.group_shape();
  Factors sums(problem.weights[0].columns());
  int64_t rows = 0;
  for (const Tensor& original : problem.weights) {
    const Tensor ranges = ops::search_ranges(backend, original, {}, group_shape, {}, {}).host();
    const Tensor weight = original.host();
    parallel_for(weight.columns(), 256, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < weight.rows(); ++i) {
        for (int64_t j = begin; j < end; ++j) {
          const float* ends = ranges.row<float>(i / group_shape.rows) + j / group_shape.columns * 2;
          sums[j] += std::fabs(weight.row<float>(i)[j]) / (std::max(-ends[0], ends[1]) + 1e-6F);
        }
      }
    });
    rows += weight.rows();
  }
  for (float& sum : sums) sum /= static_cast<float>(rows);
  return sums;
}

// `weights` may be empty.
Factors candidate(const Factors& inputs, const Factors& weights, float ratio) {
  Factors factors;
  for (size_t j = 0; j < inputs.size(); ++j) {
    const float divisor = weights.empty() ? 1 : std::pow(weights[j], 1 - ratio) + 1e-4F;
    factors.push_back(std::max(std::pow(inputs[j], ratio) / divisor, 1e-4F));
  }
  const auto [least, greatest] = std::minmax_element(factors.begin(), factors.end());
  const float middle = std::sqrt(*least * *greatest);
  for (float& factor : factors) factor /= middle;
  return factors;
}

// The first candidate leaves the weights unchanged.
std::vector<Factors> candidates(Backend& backend, const SmoothingProblem& problem) {
  using Duo = SmoothingOptions::Duo;
  const auto [strength, count, duo] = problem.options;
  const Factors inputs = problem.inputs.mean_magnitudes();
  const Factors weights = duo == Duo::kNever ? Factors() : relative_magnitudes(backend, problem);
  const int steps = duo == Duo::kBoth ? count / 2 : (duo == Duo::kAlways ? count - 1 : count);
  std::vector<Factors> result;
  for (int i = 0; i < steps; ++i) {
    const float ratio = static_cast<float>(i) / static_cast<float>(steps - 1);
    if (duo != Duo::kAlways || i == 0) result.push_back(candidate(inputs, {}, ratio));
    if (duo != Duo::kNever) result.push_back(candidate(inputs, weights, ratio));
  }
  return result;
}

// Returns a factor for each row of each layer: 1 / the norm of that layer's output. Queries and
// keys are far larger than values, and would otherwise dominate the error. Returns nothing for a
// single layer.
std::vector<Factors> output_weights(Backend& backend, const SmoothingProblem& problem) {
  std::vector<Factors> result;
  if (problem.weights.size() == 1) return result;
  for (const Tensor& weight : problem.weights) {
    Hessian outputs(backend, weight.columns());
    outputs.add(backend.with_compute_type(ComputeType::kAny16Bit), weight);
    const double energy = problem.hessian->trace_product(backend, outputs);
    result.emplace_back(weight.rows(), energy > 0 ? static_cast<float>(1 / std::sqrt(energy)) : 1);
  }
  return result;
}

// Returns the weights multiplied by the factors and fake-quantized.
std::vector<Tensor> rounded_weights(Backend& backend, const SmoothingProblem& problem,
                                    const Factors& factors) {
  std::vector<Tensor> weights;
  for (const Tensor& weight : problem.weights) {
    weights.push_back(
        ops::to_dense(backend, ops::scale(backend, weight, {}, factors), problem.dtype));
  }
  std::vector<QuantParams> params = fit_scales(backend, weights, problem.scheme, {}, {});
  for (size_t i = 0; i < weights.size(); ++i) {
    // An F32 min-max scale puts its group's most negative weight exactly on a rounding tie. The
    // scale is nudged to break the tie. Otherwise the last bit of a factor, and so the order of the
    // samples, would decide between close candidates.
    if (Tensor& scales = params[i].scales; scales.dtype() == DType::kF32) {
      scales = ops::scale(backend, scales, {}, Factors(scales.columns(), 1 - 0x1p-20F));
    }
    weights[i] = ops::fake_quantize(backend, weights[i], params[i]);
  }
  return weights;
}

double output_error(Backend& backend, const SmoothingProblem& problem, const Factors& factors,
                    const std::vector<Factors>& rows) {
  const std::vector<Tensor> rounded = rounded_weights(backend, problem, factors);
  Factors back;
  for (const float factor : factors) back.push_back(-1 / factor);
  Hessian errors(backend, std::ssize(factors));
  for (size_t i = 0; i < rounded.size(); ++i) {
    const Tensor error =
        ops::add(backend, problem.weights[i],
                 ops::scale(backend, ops::to_float(backend, rounded[i]), {}, back));
    errors.add(backend.with_compute_type(ComputeType::kAny16Bit),
               rows.empty() ? error : ops::scale(backend, error, rows[i], {}));
  }
  return problem.hessian->trace_product(backend, errors);
}

std::vector<SmoothingCandidate> search(Backend& backend, const SmoothingProblem& problem) {
  const std::vector<Factors> rows = output_weights(backend, problem);
  std::multimap<double, Factors> ranking;
  for (const Factors& factors : candidates(backend, problem)) {
    const double error = output_error(backend, problem, factors, rows);
    if (std::isfinite(error)) ranking.emplace(error, factors);
  }
  if (ranking.empty()) return {{Factors(problem.weights[0].columns(), 1)}};
  if (!problem.feeds_nonlinearity) return {{ranking.begin()->second}};
  std::vector<SmoothingCandidate> finalists;
  for (const auto& [error, factors] : ranking) {
    if (finalists.size() == SmoothingCandidate::kMaxCount) break;
    finalists.push_back({factors, rounded_weights(backend, problem, factors)});
  }
  return finalists;
}

}  // namespace

constexpr Smoother kAwqSmoother{.name = "awq", .simulates_quantization = true, .propose = search};

}  // namespace burnish
