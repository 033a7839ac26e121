#include "algorithms/stats/hessian.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "execution/collectives.h"
#include "ops/ops.h"

namespace burnish {

Hessian::Hessian(Backend& backend, int64_t features)
    : sum_(ops::zeros(backend, DType::kF32, {features, features})) {}

void Hessian::add(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.columns() == sum_.columns());
  backend.syrk(x, sum_);
}

// The sum is sent in strips, so that little more than the lower triangle is transferred.
void Hessian::merge(Backend& backend, Ranks& ranks, int to) {
  constexpr int64_t kStrip = 256;
  for (int64_t begin = 0; ranks.count() > 1 && begin < sum_.rows(); begin += kStrip) {
    const int64_t end = std::min(begin + kStrip, sum_.rows());
    const Tensor strip = sum_.slice_rows(begin, end).slice_columns(0, end);
    const Tensor values = ops::copy(backend, strip);
    all_reduce(backend, ranks, values, to);
    backend.copy(values, strip);
  }
}

// The diagonal bounds every other entry.
bool Hessian::finite(Backend& backend) const {
  return std::ranges::all_of(diagonal(backend), [](float x) { return std::isfinite(x); });
}

std::optional<HessianFactor> Hessian::factor(Backend& backend, double damping,
                                             bool active_first) const {
  const std::vector<float> diagonal = backend.diagonal(sum_);
  std::vector<int32_t> order(diagonal.size());
  // In a tie, the first column comes last, and so is rounded first.
  std::iota(order.rbegin(), order.rend(), 0);
  if (active_first) std::ranges::stable_sort(order, {}, [&](int32_t j) { return diagonal[j]; });
  const double mean =
      std::accumulate(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(diagonal.size());
  std::vector<float> damped;
  for (const float own : diagonal) {
    // A dead column is coupled to no other, so any positive entry serves.
    damped.push_back(own == 0 ? std::numeric_limits<float>::epsilon()
                              : static_cast<float>(own + damping * mean));
  }
  std::optional<HessianFactor> result = factor(backend, order, damped);
  for (int32_t position = 0; result && position < std::ssize(order); ++position) {
    if (diagonal[order[position]] == 0) result->dead.push_back(position);
  }
  return result;
}

std::optional<HessianFactor> Hessian::factor(Backend& backend, std::vector<int32_t> order,
                                             std::span<const float> diagonal) const {
  auto ordered = map_to_vector(order, [&](int32_t column) { return diagonal[column]; });
  for (const KeptFactor& kept : factors_) {
    if (kept.factor.order == order && kept.diagonal == ordered) return kept.factor;
  }
  const Tensor lower = backend.empty(DType::kF32, sum_.shape());
  backend.reorder_symmetric(sum_, order, ordered, lower);
  if (!backend.cholesky(lower)) return std::nullopt;
  HessianFactor result{.order = std::move(order), .lower = lower};
  if (keeps_factors_) factors_.push_back({result, std::move(ordered)});
  return result;
}

}  // namespace burnish
