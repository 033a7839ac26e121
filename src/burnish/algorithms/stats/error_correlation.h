#pragma once

#include "algorithms/stats/hessian.h"

namespace burnish {

/// How a layer's inputs X, in the model as it has been compressed so far, go with the gap R between
/// the dense model's outputs and its own. Not thread-safe.
class ErrorCorrelation {
 public:
  /// What the gaps that it is given lie between. One between inputs serves any layer.
  enum Kind { kInputs, kOutputs };

  ErrorCorrelation(Backend& backend, Kind kind, int64_t gap_width, int64_t features);

  /// Both have a row for each token.
  void add(Backend& backend, const Tensor& gap, const Tensor& x);
  /// Adds the other ranks' sums, on one rank or on all.
  void merge(Backend& backend, Ranks& ranks, int to);

  /// R^T X for the layer with that F32 weight.
  Tensor pull_on(Backend& backend, const Tensor& weight) const;

 private:
  Kind kind_;
  Tensor sum_;
};

/// What has been gathered from a stage's input, on all the ranks.
struct CalibrationStats {
  const Hessian* hessian = nullptr;  // If it was asked for, like the drift.
  const ErrorCorrelation* correlation = nullptr;
  int64_t tokens = 0;  // An expert may have none.
};

}  // namespace burnish
