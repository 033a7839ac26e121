#pragma once

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops that observers and transforms need. Each does a part of the Backend
/// kernel with its name.
struct CalibrationKernels {
  void (*summarize_columns)(const Tensor& x, const Tensor& out);
  /// `column_factors` may be null.
  void (*scale)(const float* x, float factor, const float* column_factors, int64_t size,
                float* out);
  /// In place, on `count` values that are whole blocks, and not normalised.
  void (*hadamard)(int64_t block, int64_t count, float* x);
  /// For one part. `importance` may be null.
  Range (*search_range)(const Tensor& part, Grid grid, const RangeSearch& search,
                        const float* importance);
};

/// The version for the best instruction set that this processor has.
const CalibrationKernels& calibration_kernels();

}  // namespace burnish::cpu
