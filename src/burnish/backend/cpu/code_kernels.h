#pragma once

#include <cstdint>
#include <span>

#include "backend/backend.h"

namespace burnish::cpu {

/// Single-threaded SIMD loops between floats, codes and bit streams. Each does one row, or one band
/// of rows, of the Backend kernel with its name.
struct CodeKernels {
  Range (*range)(const Tensor& x, int64_t row);
  void (*cover)(const Tensor& x, int64_t band, const QuantParams& out);
  void (*encode)(const Tensor& x, int64_t row, const QuantParams& params, int8_t* codes);
  void (*fake_quantize)(const Tensor& x, int64_t row, const QuantParams& params, void* out);
  void (*pack)(const int8_t* codes, int64_t size, BitLayout fields, std::span<uint8_t> stream);
  void (*unpack)(const uint8_t* stream, int64_t size, BitLayout fields, int8_t* codes);
  /// Columns [begin, end), to the start of an array of a weight type.
  void (*decode)(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end, DType dtype,
                 void* out);
  /// Sweeps `sweep_width` outputs, or those that are left, from `first`.
  void (*sweep)(const SweepBlock& block, int64_t first);
  int64_t sweep_width;
};

/// The version for the best instruction set that this processor has.
const CodeKernels& code_kernels();

}  // namespace burnish::cpu
