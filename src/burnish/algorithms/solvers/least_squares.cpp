#include "algorithms/solvers/least_squares.h"

#include <algorithm>

#include "base/error.h"
#include "base/interval.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

// The damping is kMinDamping plus a multiple of the input features per token. Most of the output
// error is noise that no weight could explain, so the ridge regression needs a larger multiple.
constexpr double kMinDamping = 0.03;
constexpr double kDamping = 0.5;
constexpr double kRidge = 2;

// ADMM's penalties, as multiples of the diagonal. The first lets the mask change, and the second
// makes it converge.
constexpr std::array kPenalties = {0.5F, 1.5F};
constexpr int kStepsAtEach = 5;
constexpr float kRelaxation = 1.5F;

std::vector<float> times(std::vector<float> values, float factor) {
  for (float& value : values) value *= factor;
  return values;
}

}  // namespace

float nonzero_median(std::vector<float> values) {
  std::erase(values, 0.0F);
  if (values.empty()) return 1;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

LeastSquares::LeastSquares(Backend& backend, const CalibrationStats& statistics, std::string name)
    : backend_(backend),
      statistics_(statistics),
      name_(std::move(name)),
      hessian_diagonal_(statistics.hessian->diagonal(backend)),
      features_per_token_(static_cast<double>(hessian_diagonal_.size()) /
                          static_cast<double>(statistics.tokens)),
      diagonal_(damped_diagonal(kMinDamping + kDamping * features_per_token_)) {}

// The damping uses the median, because a few massive channels would dominate the mean.
std::vector<float> LeastSquares::damped_diagonal(double damping) const {
  const float median = nonzero_median(hessian_diagonal_);
  return map_to_vector(hessian_diagonal_, [&](float own) {
    return own + static_cast<float>(damping) * (own + median);
  });
}

HessianFactor LeastSquares::factor(std::vector<int32_t> order,
                                   std::span<const float> diagonal) const {
  std::optional<HessianFactor> factor =
      statistics_.hessian->factor(backend_, std::move(order), diagonal);
  if (!factor)
    throw InputError("The inputs of {} overflow. The model's weights are out of range.", name_);
  return std::move(*factor);
}

// Runs are ordered by the geometric mean of their diagonal entries.
HessianFactor LeastSquares::factor(int64_t run) const {
  std::vector<double> of_runs(diagonal_.size() / run);
  for (size_t j = 0; j < diagonal_.size(); ++j) of_runs[j / run] += std::log(diagonal_[j]);
  std::vector<int32_t> order = indices_in({{0, std::ssize(diagonal_)}});
  std::ranges::sort(
      order, {}, [&](int32_t j) { return std::tuple(of_runs[j / run], j / run, diagonal_[j], j); });
  return factor(order, diagonal_);
}

Inverse LeastSquares::inverse(std::span<const float> diagonal) const {
  return {backend_, factor(indices_in({{0, std::ssize(diagonal)}}), diagonal).lower};
}

std::vector<Tensor> LeastSquares::corrected_weights(const std::vector<Tensor>& weights) const {
  std::vector<Tensor> targets;
  for (const Tensor& weight : weights) targets.push_back(ops::to_float(backend_, weight));
  if (statistics_.correlation == nullptr) return targets;
  const Inverse ridged = inverse(damped_diagonal(kMinDamping + kRidge * features_per_token_));
  for (Tensor& target : targets) {
    Tensor change = statistics_.correlation->for_weight(backend_, target);
    ridged.apply(backend_, change);
    backend_.add(change, target, change);
    target = change;
  }
  return targets;
}

// With D the diagonal, A = W + (Z - U - W) rho D (H + rho D)^-1 minimises the loss near the sparse
// iterate Z. Then Z keeps the most salient entries of A + U, and the dual variable U takes the
// rest.
std::vector<Tensor> LeastSquares::fit_sparse(const std::vector<Tensor>& targets,
                                             const ChooseMask& choose) const {
  std::vector<float> norms = diagonal_;
  for (float& norm : norms) norm = std::sqrt(norm);
  std::vector<Tensor> sparse = targets;
  std::vector<Tensor> duals;
  for (const Tensor& target : targets)
    duals.push_back(ops::zeros(backend_, DType::kF32, target.shape()));
  float last = 0;
  for (const float penalty : kPenalties) {
    const Inverse damped = inverse(times(diagonal_, 1 + penalty));
    const std::vector<float> penalty_scales = times(diagonal_, kRelaxation * penalty);
    for (size_t i = 0; i < targets.size(); ++i) {
      duals[i] = ops::scale(backend_, duals[i], last / penalty);
      for (int step = 0; step < kStepsAtEach; ++step) {
        const Tensor away = ops::subtract(backend_, sparse[i], targets[i]);
        const Tensor next =
            ops::scale(backend_, ops::subtract(backend_, away, duals[i]), {}, penalty_scales);
        damped.apply(backend_, next);
        // Over-relaxation: Z + kRelaxation * (A - Z) replaces A.
        for (const Tensor& term : {ops::scale(backend_, away, -kRelaxation), sparse[i], duals[i]})
          backend_.add(next, term, next);
        sparse[i] = ops::masked(backend_, next, choose(i, ops::scale(backend_, next, {}, norms)));
        duals[i] = ops::subtract(backend_, next, sparse[i]);
      }
    }
    last = penalty;
  }
  return sparse;
}

}  // namespace burnish
