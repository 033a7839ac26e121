#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops that convert between floats, codes and packed codes. Each does one
/// row, or one row of scales, of the Backend kernel with the same name.
struct CodeKernels {
  Range (*range)(const Tensor& x, int64_t row);
  void (*min_max_params)(const Tensor& x, int64_t scale_row, const QuantParams& out);
  void (*encode)(const Tensor& x, int64_t row, const QuantParams& params, int8_t* codes);
  void (*fake_quantize)(const Tensor& x, int64_t row, const QuantParams& params, void* out);
  void (*pack)(const int8_t* codes, int64_t size, BitLayout layout, std::span<uint8_t> packed_row);
  void (*unpack)(const uint8_t* packed_row, int64_t size, BitLayout layout, int8_t* codes);
  /// Dequantizes columns [begin, end) to the start of `out`, an array of the weight type `dtype`.
  void (*decode)(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end, DType dtype,
                 void* out);
  /// Sweeps up to `sweep_width` output channels, starting at `first`.
  void (*sweep)(const SweepBlock& block, int64_t first);
  int64_t sweep_width;
};

/// Returns the kernels for the best instruction set that this CPU has.
const CodeKernels& code_kernels();

}  // namespace burnish::cpu
