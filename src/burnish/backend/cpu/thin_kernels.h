#pragma once

#include "backend/cpu/tile_kernels.h"
#include "tensor/weight.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops for one token at a time, where reading the other operand is all the
/// work.
struct ThinKernels {
  /// The floats that `arrange` writes for a token, or 0 if `multiply` does not take this weight.
  int64_t (*arranged_size)(const Weight& weight);
  /// Lays a token out in the order in which the weight's codes leave their words.
  void (*arrange)(const Weight& weight, const float* x, float* arranged);
  /// out[i] = weight[i] . x for the rows [begin, end), with no decoded row in between.
  void (*multiply)(const Weight& weight, const float* arranged, int64_t begin, int64_t end,
                   float* out);

  /// out[i] = rows[i] . x, for `count` rows of `size`.
  void (*dots)(Strided<const float> rows, int64_t count, const float* x, int64_t size, float* out);
  /// out = the sum of weights[i] * rows[i].
  void (*blend)(Strided<const float> rows, int64_t count, const float* weights, int64_t size,
                float* out);
  /// rows[i] = keep * rows[i] + weights[i] * x.
  void (*imprint)(Strided<float> rows, int64_t count, float keep, const float* weights,
                  const float* x, int64_t size);
};

/// The version for the best instruction set that this processor has.
const ThinKernels& thin_kernels();

}  // namespace burnish::cpu
