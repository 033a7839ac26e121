#pragma once

#include <optional>
#include <vector>

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// A damped Hessian with its columns reordered, as L L^T.
struct HessianFactor {
  /// The column at each position, from the last to be rounded to the first.
  std::vector<int32_t> order;
  /// The positions of the columns that no token ever reached.
  std::vector<int32_t> dead;
  Tensor lower;  // L. Entries above the diagonal are unspecified.
};

/// The second moment of a layer's inputs, H = X^T X, summed in float32. No result depends on its
/// scale, so it is not divided by the number of tokens. Layers that read the same input (q, k and
/// v) share one. Not thread-safe.
class Hessian {
 public:
  Hessian(Backend& backend, int64_t features);
  /// Goes on from what `sum` gave.
  explicit Hessian(Tensor sum) : sum_(std::move(sum)) {}

  [[nodiscard]] const Tensor& sum() const { return sum_; }
  std::vector<float> diagonal(Backend& backend) const { return backend.diagonal(sum_); }

  /// Adds `x`, shaped [tokens, features].
  void add(Backend& backend, const Tensor& x);

  /// Adds the other ranks' sums, on one rank or on all.
  void merge(Backend& backend, Ranks& ranks, int to);

  /// For a complete sum with many readers: each factor is found once, and kept.
  void keep_factors() { keeps_factors_ = true; }

  /// False if the inputs held a NaN or were too large to square.
  bool finite(Backend& backend) const;

  /// Factors H + damping * mean(diag H) * I. Nothing if that is not positive definite.
  /// The first column to be rounded is the most active one, or else simply the first.
  std::optional<HessianFactor> factor(Backend& backend, double damping,
                                      bool active_first = true) const;

  /// The same in any order, with another diagonal, which is given by column.
  std::optional<HessianFactor> factor(Backend& backend, std::vector<int32_t> order,
                                      std::span<const float> diagonal) const;

  /// trace(H * other).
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
