#pragma once

#include "algorithms/stats/hessian.h"

namespace burnish {

/// The cross-correlation R^T X between a layer's output error R and its inputs X. X comes from the
/// model as compressed so far, and R is the dense model's output minus the layer's. Not
/// thread-safe.
class ErrorCorrelation {
 public:
  /// Whether `add` receives the error of the layer's inputs or of its outputs. The input error
  /// serves every layer that reads that input.
  enum Kind { kInputs, kOutputs };

  ErrorCorrelation(Backend& backend, Kind kind, int64_t error_width, int64_t features);

  /// Adds one batch. `error` and `x` both have a row for each token.
  void add(Backend& backend, const Tensor& error, const Tensor& x);
  /// Sums over all ranks: a reduce to rank `to`, or an all-reduce if `to` < 0.
  void merge(Backend& backend, Ranks& ranks, int to);

  /// Returns R^T X for the layer with the F32 `weight`.
  Tensor for_weight(Backend& backend, const Tensor& weight) const;

 private:
  Kind kind_;
  Tensor sum_;
};

/// The statistics of a stage's input, summed over all ranks.
struct CalibrationStats {
  const Hessian* hessian = nullptr;  // Either pointer is null unless the method asked for it.
  const ErrorCorrelation* correlation = nullptr;
  int64_t tokens = 0;  // An expert may have none.
};

}  // namespace burnish
