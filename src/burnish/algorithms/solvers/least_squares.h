#pragma once

#include <functional>

#include "algorithms/solvers/inverse.h"
#include "algorithms/stats/error_correlation.h"

namespace burnish {

/// The loss of a change E to a stage's weights, trace(E H E^T), as far as the tokens that H was
/// taken from can be trusted to stand for other text. The fewer they are for each input, the more
/// its diagonal is raised. A column that no token reached so keeps its weights.
///
/// Whatever takes a factor throws InputError, naming the layer, if that overflows.
class LeastSquares {
 public:
  /// The evidence has a finite Hessian of some tokens, and must outlive this.
  LeastSquares(Backend& backend, const CalibrationStats& statistics, std::string name);

  /// How much each column's error counts on its own.
  [[nodiscard]] const std::vector<float>& importance() const { return diagonal_; }
  /// For a sweep that rounds the most important columns first, so that others can make up for them.
  /// Runs of so many stay together.
  [[nodiscard]] HessianFactor factor(int64_t run) const;

  /// The weights, as F32, moved so that the inputs which they now get give the dense model's
  /// outputs. With a drift R^T X, that is ridge regression: W + R^T X (H + ridge)^-1.
  [[nodiscard]] std::vector<Tensor> run_with_reference(const std::vector<Tensor>& weights) const;

  /// Gives the mask of a weight, by its index, from how much each value is needed.
  using ChooseMask = std::function<Tensor(size_t index, const Tensor& scores)>;
  /// The weights nearest to `targets` that are +0 outside such masks, by ADMM (arXiv 2401.02938).
  [[nodiscard]] std::vector<Tensor> fit_sparse(const std::vector<Tensor>& targets,
                                               const ChooseMask& choose) const;

 private:
  [[nodiscard]] std::vector<float> raised(double share) const;
  [[nodiscard]] HessianFactor factor(std::vector<int32_t> order,
                                     std::span<const float> diagonal) const;
  [[nodiscard]] Inverse inverse(std::span<const float> diagonal) const;

  Backend& backend_;
  CalibrationStats statistics_;
  std::string name_;
  std::vector<float> seen_;  // The Hessian's own diagonal.
  double scarcity_;          // Inputs for each token.
  std::vector<float> diagonal_;
};

/// The median of those that are not zero, or else 1.
float typical_of(std::vector<float> values);

}  // namespace burnish
