#pragma once

#include <functional>

#include "algorithms/solvers/inverse.h"
#include "algorithms/stats/error_correlation.h"

namespace burnish {

/// The regularised loss trace(E H E^T) of a change E to a stage's weights. H comes from a finite
/// calibration set, so its diagonal is damped: the fewer tokens there are per input feature, the
/// more. A column that no token activated therefore keeps its weights.
///
/// Every method that factors the Hessian throws InputError, naming the layer, if that overflows.
class LeastSquares {
 public:
  /// `statistics` must have a finite Hessian from at least one token. The objects that it points to
  /// must outlive this one.
  LeastSquares(Backend& backend, const CalibrationStats& statistics, std::string name);

  /// Returns the damped diagonal, which is the cost of each column's error on its own.
  [[nodiscard]] const std::vector<float>& importance() const { return diagonal_; }
  /// Returns the factor for a sweep that rounds the most important columns first, so that the
  /// others can compensate for them. Each run of `run` consecutive columns stays together.
  [[nodiscard]] HessianFactor factor(int64_t run) const;

  /// Returns the F32 weights, corrected so that their actual inputs reproduce the dense model's
  /// outputs. With the error correlation R^T X, this is ridge regression: W + R^T X (H + ridge)^-1.
  [[nodiscard]] std::vector<Tensor> corrected_weights(const std::vector<Tensor>& weights) const;

  /// Returns the mask for weight number `index`, given the saliency of each of its values.
  using ChooseMask = std::function<Tensor(size_t index, const Tensor& scores)>;
  /// Returns the weights nearest to `targets` that are +0 outside the chosen masks. It uses ADMM
  /// (arXiv 2401.02938).
  [[nodiscard]] std::vector<Tensor> fit_sparse(const std::vector<Tensor>& targets,
                                               const ChooseMask& choose) const;

 private:
  [[nodiscard]] std::vector<float> damped_diagonal(double damping) const;
  [[nodiscard]] HessianFactor factor(std::vector<int32_t> order,
                                     std::span<const float> diagonal) const;
  [[nodiscard]] Inverse inverse(std::span<const float> diagonal) const;

  Backend& backend_;
  CalibrationStats statistics_;
  std::string name_;
  std::vector<float> hessian_diagonal_;  // Undamped.
  double features_per_token_;            // Input features per calibration token.
  std::vector<float> diagonal_;
};

/// Returns the median of the values that are not zero, or 1 if there are none.
float nonzero_median(std::vector<float> values);

}  // namespace burnish
