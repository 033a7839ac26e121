#pragma once

#include "backend/backend.h"
#include "backend/cpu/tile_kernels.h"
#include "tensor/weight.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops for matrix-vector products, which handle one token at a time and are
/// bound by memory bandwidth.
struct ThinKernels {
  /// Returns the floats that `arrange` writes for a token, or 0 if `multiply` cannot take the
  /// weight.
  int64_t (*arranged_size)(const Weight& weight);
  /// Reorders a token's activations to match the order in which codes are extracted from their
  /// words.
  void (*arrange)(const Weight& weight, const float* x, float* arranged);
  /// out[i] = weight[i] . x for the rows [begin, end), without storing a dequantized row.
  void (*multiply)(const Weight& weight, const float* arranged, int64_t begin, int64_t end,
                   float* out);

  /// out[i] = rows[i] . x, for `count` rows of `size`.
  void (*dots)(Strided<const float> rows, int64_t count, const float* x, int64_t size, float* out);
  /// out = the sum of weights[i] * rows[i].
  void (*weighted_sum)(Strided<const float> rows, int64_t count, const float* weights, int64_t size,
                       float* out);
  /// Multiplies each row by `factors`, elementwise. Results so small that their products could be
  /// subnormal become zero.
  void (*decay)(Strided<float> rows, int64_t count, const float* factors, int64_t size);
  /// out = bias + the sum of taps[i] * rows[i], elementwise. `bias` may be null.
  void (*convolve)(Strided<const float> rows, Strided<const float> taps, int64_t count,
                   const float* bias, int64_t size, float* out);
  /// Sets each of the `count` rows of `out` to the elementwise sum or maximum of `rows`.
  void (*reduce)(Strided<const float> rows, int64_t count, Reduction reduction, int64_t size,
                 Strided<float> out);
};

/// Returns the kernels for the best instruction set that this CPU has.
const ThinKernels& thin_kernels();

}  // namespace burnish::cpu
