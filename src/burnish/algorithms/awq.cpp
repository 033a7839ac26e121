// AWQ (arXiv 2306.00978) with llm-compressor's candidates. Where it runs the layers' parent on all
// the data for each one, this takes the layers' own output error from the Hessian:
// |X E^T|^2 = trace(H E^T E). That is the same thing for a layer that is its own parent. For the
// others it picks a few finalists, and only those are run.

#include <map>

#include "algorithms/smoothing.h"
#include "algorithms/solvers/scales.h"
#include "base/threads.h"

namespace burnish {
namespace {

using Factors = std::vector<float>;

// Each column's mean magnitude, as a share of the largest that it shares a scale with.
Factors relative_magnitudes(Backend& backend, const SmoothingProblem& problem) {
  const GroupShape part = problem.scheme.part();
  Factors sums(problem.weights[0].columns());
  int64_t rows = 0;
  for (const Tensor& original : problem.weights) {
    const Tensor ranges = ops::search_ranges(backend, original, {}, part, {}, {}).host();
    const Tensor weight = original.host();
    parallel_for(weight.columns(), 256, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < weight.rows(); ++i) {
        for (int64_t j = begin; j < end; ++j) {
          const float* ends = ranges.row<float>(i / part.rows) + j / part.columns * 2;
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

// The first leaves the weights alone.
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

// For each layer's rows, 1 / the norm of its output. Queries and keys are far larger than values,
// and would otherwise decide for all three. Nothing for a single layer.
std::vector<Factors> output_weights(Backend& backend, const SmoothingProblem& problem) {
  std::vector<Factors> result;
  if (problem.weights.size() == 1) return result;
  for (const Tensor& weight : problem.weights) {
    Hessian outputs(backend, weight.columns());
    outputs.add(backend.approximate(), weight);
    const double energy = problem.hessian->trace_product(backend, outputs);
    result.emplace_back(weight.rows(), energy > 0 ? static_cast<float>(1 / std::sqrt(energy)) : 1);
  }
  return result;
}

// Multiplied by the factors, and quantized.
std::vector<Tensor> rounded_weights(Backend& backend, const SmoothingProblem& problem,
                                    const Factors& factors) {
  std::vector<Tensor> weights;
  for (const Tensor& weight : problem.weights) {
    weights.push_back(
        ops::to_dense(backend, ops::scale(backend, weight, {}, factors), problem.dtype));
  }
  std::vector<QuantParams> params = fit_scales(backend, weights, problem.scheme, {}, {});
  for (size_t i = 0; i < weights.size(); ++i) {
    // An F32 scale puts its part's least weight on a tie. Unless it is settled, the last bit of a
    // factor, and so the order of the rows, would decide between close candidates.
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
    errors.add(backend.approximate(),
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

const Smoother& awq_smoother() {
  static constexpr Smoother kSmoother{.name = "awq", .looks_ahead = true, .propose = search};
  return kSmoother;
}

}  // namespace burnish
