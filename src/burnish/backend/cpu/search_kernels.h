#pragma once

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops for the searches of observers and solvers.
struct SearchKernels {
  /// Does Backend::search_ranges for one group. `importance` may be null.
  Range (*range)(const Tensor& group, Grid grid, const RangeSearch& search,
                 const float* importance);
  /// Does Backend::search_scales for one row.
  void (*scales)(const ScaleSearch& search, int64_t row, const QuantParams& out);
};

/// Returns the kernels for the best instruction set that this CPU has.
const SearchKernels& search_kernels();

}  // namespace burnish::cpu
