#pragma once

#include <cstdint>

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops over arrays of `size` floats. Pointers need no alignment.
struct VectorKernels {
  const char* instruction_set;
  /// From a float type, and to a weight type.
  void (*widen)(DType dtype, const void* x, int64_t size, float* out);
  void (*narrow)(const float* x, int64_t size, DType dtype, void* out);
  void (*look_up)(const float* table, const int8_t* indices, int64_t size, float* out);
  bool (*all_finite)(DType dtype, const void* x, int64_t size);
  float (*dot)(const float* a, const float* b, int64_t size);
  Difference (*difference)(const float* a, const float* b, int64_t size);
  /// out += factor * x.
  void (*add_scaled)(float factor, const float* x, int64_t size, float* out);
  void (*scale)(float factor, int64_t size, float* x);
  void (*add)(const float* a, const float* b, int64_t size, float* out);
  /// `bias` and `multiplier` may be null.
  void (*normalize)(NormKind kind, float epsilon, const float* x, const float* gain,
                    const float* bias, int64_t size, float* out);
  void (*activate)(Activation activation, const float* x, const float* multiplier, int64_t size,
                   float* out);
  void (*rotate)(const float* x, const float* rotation, int64_t size, float* out);
  void (*rotate_neighbours)(const float* x, const float* rotation, int64_t size, float* out);
  /// Each value loses `slope` for each that follows it.
  void (*tilt)(float slope, int64_t size, float* x);
  /// out = exp(factor * (x - max x)), and returns its sum. `out` may be `x`.
  float (*exponentiate)(float factor, const float* x, int64_t size, float* out);
  int32_t (*arg_max)(const float* x, int64_t size);
  /// `reference` may be null.
  TokenScore (*score)(const float* logits, const float* reference, int64_t size, int32_t target);
};

/// The version for the best instruction set that this processor has.
const VectorKernels& vector_kernels();

}  // namespace burnish::cpu
