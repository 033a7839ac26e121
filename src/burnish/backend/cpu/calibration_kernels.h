#pragma once

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops for observers and transforms. Each does one piece of the Backend
/// kernel with the same name.
struct CalibrationKernels {
  void (*summarize_columns)(const Tensor& x, const Tensor& out);
  /// `column_factors` may be null.
  void (*scale)(const float* x, float factor, const float* column_factors, int64_t size,
                float* out);
  /// Works in place on `count` values, a multiple of `block`, and does not normalise.
  void (*hadamard)(int64_t block, int64_t count, float* x);
  /// Searches one group. `importance` may be null.
  Range (*search_range)(const Tensor& group, Grid grid, const RangeSearch& search,
                        const float* importance);
};

/// Returns the kernels for the best instruction set that this CPU has.
const CalibrationKernels& calibration_kernels();

}  // namespace burnish::cpu
