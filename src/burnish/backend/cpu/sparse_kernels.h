#pragma once

#include "backend/sparse_backend.h"

namespace burnish::cpu {

/// The number of magnitudes that are at least each of three bounds.
struct CountsAtLeast {
  std::array<int64_t, 3> counts = {};

  CountsAtLeast& operator+=(const CountsAtLeast& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    return *this;
  }
};

/// Single-threaded SIMD loops for pruning and sparse storage. Most do one row of the SparseBackend
/// kernel with the same name. A bound is the bit pattern of a float magnitude.
struct SparseKernels {
  int64_t lanes;
  void (*masked_fill)(const int8_t* mask, bool kept, float value, int64_t size, float* out);
  /// The bounds are `base` plus one, two and three times `step`.
  CountsAtLeast (*count_at_least)(const float* x, int64_t size, int32_t base, int32_t step);
  void (*keep_at_least)(const float* x, int64_t size, int32_t bound, int8_t* mask);
  /// `group` must divide `lanes`.
  void (*keep_largest)(const float* x, int64_t size, int group, int count, int8_t* mask);
  /// Sweeps up to `lanes` output channels, starting at `first`.
  void (*prune)(const PruneBlock& block, int64_t first);
  int64_t (*mark_nonzeros)(DType dtype, const void* x, int64_t size, NibbleMap padding,
                           uint8_t* bitmask);
  /// Elements have `width` bytes, and `count` of the `size` bits in the bitmask are set.
  void (*compact)(int width, const uint8_t* x, int64_t size, const uint8_t* bitmask, int64_t count,
                  uint8_t* values);
  void (*expand)(int width, const uint8_t* values, int64_t count, const uint8_t* bitmask,
                 int64_t size, uint8_t* out);
};

/// Returns the kernels for the best instruction set that this CPU has.
const SparseKernels& sparse_kernels();

std::unique_ptr<SparseBackend> make_sparse_backend();

}  // namespace burnish::cpu
