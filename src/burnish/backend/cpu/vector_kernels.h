#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops over arrays of `size` floats. Pointers need no alignment.
struct VectorKernels {
  const char* instruction_set;
  /// `widen` converts from a float type to F32, and `narrow` from F32 to a weight type.
  void (*widen)(DType dtype, const void* x, int64_t size, float* out);
  void (*narrow)(const float* x, int64_t size, DType dtype, void* out);
  void (*look_up)(const float* table, const int8_t* indices, int64_t size, float* out);
  bool (*all_finite)(DType dtype, const void* x, int64_t size);
  float (*dot)(const float* a, const float* b, int64_t size);
  Difference (*difference)(const float* a, const float* b, int64_t size);
  /// out += factor * x.
  void (*add_scaled)(float factor, const float* x, int64_t size, float* out);
  void (*scale)(float factor, int64_t size, float* x);
  /// Does Backend::summarize_columns for a strip of columns.
  void (*summarize_columns)(const Tensor& x, const Tensor& out);
  /// out = x * factor * column_factors. `column_factors` may be null.
  void (*scale_columns)(const float* x, float factor, const float* column_factors, int64_t size,
                        float* out);
  /// Works in place on `count` values, a multiple of `block`, and does not normalise.
  void (*hadamard)(int64_t block, int64_t count, float* x);
  void (*add)(const float* a, const float* b, int64_t size, float* out);
  /// `bias` and `multiplier` may be null.
  void (*normalize)(NormKind kind, float epsilon, const float* x, const float* gain,
                    const float* bias, int64_t size, float* out);
  void (*activate)(Activation activation, const float* x, const float* multiplier, int64_t size,
                   float* out);
  void (*rotate)(const float* x, const float* rotation, int64_t size, float* out);
  void (*rotate_neighbours)(const float* x, const float* rotation, int64_t size, float* out);
  /// Adds the ALiBi bias: each value loses `slope` times its distance from the last.
  void (*add_alibi_bias)(float slope, int64_t size, float* x);
  /// Sets out = exp(factor * (x - max x)), and returns the sum of `out`. `out` may be `x`.
  float (*exponentiate)(float factor, const float* x, int64_t size, float* out);
  int32_t (*arg_max)(const float* x, int64_t size);
  /// `reference` may be null.
  TokenScore (*score)(const float* logits, const float* reference, int64_t size, int32_t target);
};

/// Returns the kernels for the best instruction set that this CPU has.
const VectorKernels& vector_kernels();

}  // namespace burnish::cpu
