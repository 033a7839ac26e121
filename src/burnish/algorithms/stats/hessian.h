#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// The Cholesky factorisation L L^T of a damped Hessian whose columns have been reordered.
struct HessianFactor {
  /// The column at each position, from the last to be rounded to the first.
  std::vector<int32_t> order;
  /// The positions of the dead columns, whose input was zero for every calibration token.
  std::vector<int32_t> dead;
  Tensor lower;  // L. Entries above the diagonal are unspecified.
};

/// The second moment of a layer's inputs, H = X^T X, summed in float32. No result depends on its
/// scale, so it is not divided by the number of tokens. Layers that read the same input (q, k and
/// v) share one. Not thread-safe.
class Hessian {
 public:
  Hessian(Backend& backend, int64_t features);
  /// Continues from a tensor that `sum` returned.
  explicit Hessian(Tensor sum) : sum_(std::move(sum)) {}

  [[nodiscard]] const Tensor& sum() const { return sum_; }
  std::vector<float> diagonal(Backend& backend) const { return backend.diagonal(sum_); }

  /// Adds `x`, shaped [tokens, features].
  void add(Backend& backend, const Tensor& x);

  /// Sums over all ranks: a reduce to rank `to`, or an all-reduce if `to` < 0.
  void merge(Backend& backend, Ranks& ranks, int to);

  /// Caches each factorisation from now on, for a finished Hessian that many layers share.
  void keep_factors() { keeps_factors_ = true; }

  /// False if the inputs held a NaN or were too large to square.
  bool finite(Backend& backend) const;

  /// Factors H + damping * mean(diag H) * I, or returns nullopt if that is not positive definite.
  /// With `active_first`, columns are rounded in order of decreasing diagonal, and otherwise from
  /// left to right.
  std::optional<HessianFactor> factor(Backend& backend, double damping,
                                      bool active_first = true) const;

  /// Factors H in the given order, with its diagonal replaced. `diagonal` is indexed by column.
  std::optional<HessianFactor> factor(Backend& backend, std::vector<int32_t> order,
                                      std::span<const float> diagonal) const;

  /// Returns trace(H * other).
  double trace_product(Backend& backend, const Hessian& other) const {
    return backend.trace_product(sum_, other.sum_);
  }

 private:
  struct KeptFactor {
    HessianFactor factor;
    std::vector<float> diagonal;
  };

  Tensor sum_;  // [features, features]; only the lower triangle is kept up to date.
  bool keeps_factors_ = false;
  mutable std::vector<KeptFactor> factors_;
};

}  // namespace burnish
