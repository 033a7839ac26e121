#include "stats/hessian.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish {

Hessian::Hessian(Backend& backend, int64_t features)
    : sum_(ops::zeros(backend, DType::kF32, {features, features})) {}

void Hessian::add(Backend& backend, const Tensor& x) {
  BURNISH_ASSERT(x.dtype() == DType::kF32 && x.columns() == sum_.columns());
  backend.syrk(x, sum_);
}

// The diagonal bounds every other entry.
bool Hessian::finite(Backend& backend) const {
  const std::vector<float> diagonal = backend.diagonal(sum_);
  return std::all_of(diagonal.begin(), diagonal.end(), [](float x) { return std::isfinite(x); });
}

std::optional<HessianFactor> Hessian::factor(Backend& backend, double damping,
                                             bool active_first) const {
  const std::vector<float> diagonal = backend.diagonal(sum_);
  HessianFactor result{.order = std::vector<int32_t>(diagonal.size()),
                       .dead_columns = std::count(diagonal.begin(), diagonal.end(), 0.0F),
                       .lower = backend.empty(DType::kF32, sum_.shape())};
  // Among equals, the first column comes last, and so is rounded first.
  std::iota(result.order.rbegin(), result.order.rend(), 0);
  std::stable_sort(result.order.begin(), result.order.end(), [&](int32_t a, int32_t b) {
    return diagonal[a] < diagonal[b] && (active_first || diagonal[a] == 0);
  });

  const double mean =
      std::accumulate(diagonal.begin(), diagonal.end(), 0.0) / static_cast<double>(diagonal.size());
  std::vector<float> damped;
  for (const int32_t column : result.order) {
    // A dead column is coupled to no other, so any positive entry serves.
    damped.push_back(diagonal[column] == 0 ? 1
                                           : static_cast<float>(diagonal[column] + damping * mean));
  }
  backend.reorder_symmetric(sum_, result.order, damped, result.lower);
  if (!backend.cholesky(result.lower)) return std::nullopt;
  return result;
}

}  // namespace burnish
