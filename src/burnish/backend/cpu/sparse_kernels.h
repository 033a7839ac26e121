#pragma once

#include "backend/sparse_backend.h"

namespace burnish::cpu {

/// How many magnitudes reach each of three bounds.
struct Reaching {
  std::array<int64_t, 3> counts = {};

  Reaching& operator+=(const Reaching& other) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += other.counts[i];
    return *this;
  }
};

/// Single-threaded SIMD loops for pruning and sparse storage. Most do one row of the SparseBackend
/// kernel with their name. A bound is a magnitude's bits.
struct SparseKernels {
  int64_t lanes;
  void (*masked_fill)(const int8_t* mask, bool kept, float value, int64_t size, float* out);
  /// The bounds are `base` plus one, two and three times `step`.
  Reaching (*count_reaching)(const float* x, int64_t size, int32_t base, int32_t step);
  void (*keep_reaching)(const float* x, int64_t size, int32_t bound, int8_t* mask);
  /// For runs of `group` values, where that divides `lanes`.
  void (*keep_largest)(const float* x, int64_t size, int group, int count, int8_t* mask);
  /// Sweeps `lanes` outputs, or those that are left, from `first`.
  void (*prune)(const PruneBlock& block, int64_t first);
  int64_t (*mark_nonzeros)(DType dtype, const void* x, int64_t size, Fours fours, uint8_t* bitmask);
  /// Elements have `width` bytes, and `count` of the `size` are marked.
  void (*compact)(int width, const uint8_t* x, int64_t size, const uint8_t* bitmask, int64_t count,
                  uint8_t* values);
  void (*expand)(int width, const uint8_t* values, int64_t count, const uint8_t* bitmask,
                 int64_t size, uint8_t* out);
};

/// The version for the best instruction set that this processor has.
const SparseKernels& sparse_kernels();

std::unique_ptr<SparseBackend> make_sparse_backend();

}  // namespace burnish::cpu
