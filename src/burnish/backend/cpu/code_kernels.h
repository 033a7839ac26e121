#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace burnish::cpu {

/// The least and the greatest of some values and zero.
struct Range {
  float low = 0;
  float high = 0;
};

/// Single-threaded SIMD loops between floats, integer codes and bit streams.
struct CodeKernels {
  Range (*range)(const float* x, int64_t size);
  /// Row `row` of a weight, which has been widened from `dtype` into `x`.
  void (*encode)(const float* x, int64_t size, DType dtype, const Placements& placements,
                 int64_t row, int8_t* codes);
  /// `size` codes to and from the words of one row of a PackedWeight.
  void (*pack)(const int8_t* codes, int64_t size, int bits, void* words);
  void (*unpack)(const void* words, int64_t size, int bits, int8_t* codes);
  /// Columns [begin, end) of one row, to `out[0]` onwards.
  void (*decode)(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end, float* out);
  /// Sweeps `sweep_width` outputs, or those that are left, from `first`.
  void (*sweep)(const SweepBlock& block, int64_t first);
  int64_t sweep_width;
};

/// The version for the best instruction set that this processor has.
const CodeKernels& code_kernels();

}  // namespace burnish::cpu
