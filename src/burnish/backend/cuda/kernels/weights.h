#pragma once

// Packs, unpacks, quantizes and dequantizes chunks of codes. The arithmetic is that of Grid and
// BitLayout. This file only hoists their run-time choices out of the loops.

#include "backend/cuda/kernels/elements.h"

namespace burnish::cuda {

template <int N>
using Codes = std::array<int8_t, N>;

/// Codes are read eight at a time, because eight bit fields fill a whole number of bytes.
template <int N>
BURNISH_DEVICE Codes<N> read_codes(const Matrix& packed_codes, BitLayout layout, Chunk chunk) {
  const auto unpack = [&](int bits) {
    Codes<N> codes;
    BURNISH_UNROLL
    for (int first = 0; first < N; first += 8) {
      const int offset = (chunk.column + first) / 8 * bits;
      const uint8_t* from = packed_codes.row<uint8_t>(chunk.row) + offset;
      const int size = std::min(bits, packed_codes.row_bytes - offset);
      const uint64_t word = bits == 4 ? std::bit_cast<uint32_t>(read<4>(from, size))
                                      : std::bit_cast<uint64_t>(read<8>(from, size));
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i)
        codes[first + i] = BitLayout{bits, layout.offset}.code_of(word >> i * bits);
    }
    return codes;
  };
  return layout.bits == 4 ? unpack(4) : unpack(layout.bits);
}

/// The last chunk of a row also zeroes the row's padding.
template <size_t N>
BURNISH_DEVICE void write_codes(const std::array<int8_t, N>& codes, BitLayout layout,
                                const Matrix& packed_codes, Chunk chunk, int columns) {
  uint8_t* row = packed_codes.row<uint8_t>(chunk.row);
  const auto pack = [&](int bits) {
    BURNISH_UNROLL
    for (int first = 0; first < int{N}; first += 8) {
      uint64_t word = 0;
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i)
        word |= uint64_t{BitLayout{bits, layout.offset}.field_of(codes[first + i])} << i * bits;
      if (chunk.size < first + 8)
        word &= (uint64_t{1} << std::max(chunk.size - first, 0) * bits) - 1;
      const int offset = (chunk.column + first) / 8 * bits;
      const int size = std::min(bits, packed_codes.row_bytes - offset);
      if (bits == 4) {
        write(std::bit_cast<std::array<uint8_t, 4>>(static_cast<uint32_t>(word)), size,
              row + offset);
      } else {
        write(std::bit_cast<std::array<uint8_t, 8>>(word), size, row + offset);
      }
    }
  };
  layout.bits == 4 ? pack(4) : pack(layout.bits);
  if (chunk.column + chunk.size < columns) return;
  BURNISH_KEEP_LOOP
  for (int i = (chunk.column + int{N}) / 8 * layout.bits; i < packed_codes.row_bytes; ++i)
    row[i] = 0;
}

/// Calls `work(grid, dtype)` with the weight type and `grid.floating` as compile-time constants.
template <typename Work>
BURNISH_DEVICE auto with_constants(Grid grid, DType dtype, Work work) {
  const auto with_type = [&](Grid points) {
    if (dtype == DType::kF32) return work(points, DType::kF32);
    return dtype == DType::kBF16 ? work(points, DType::kBF16) : work(points, DType::kF16);
  };
  if (!grid.floating) return with_type({.bits = grid.bits});
  return with_type({.bits = grid.bits, .floating = true});
}

/// Returns `convert(element, grid, group_params, dtype)` for each element of a chunk. `Usual` is
/// the value that `dtype` has for NVFP4.
template <DType Usual, typename T, size_t N, typename Convert>
BURNISH_DEVICE auto map_with_params(const std::array<T, N>& elements, const QuantParamsView& params,
                                    Chunk chunk, DType dtype, Convert convert) {
  static_assert(N <= QuantParamsView::kRun);
  using Result = std::array<decltype(convert(elements[0], Grid(), GroupParams(), dtype)), N>;
  if (params.regular) {
    const GroupParams group_params =
        params.of_group(chunk.row, params.group_columns.quotient(chunk.column));
    const auto convert_all = [&](Grid grid, DType type) {
      return map(elements, [&](T element) { return convert(element, grid, group_params, type); });
    };
    // NVFP4 has the most scales for its bytes, so it gets a fully specialised path.
    if (params.format.has_global_scale() && params.format.grid.bits == 4 && dtype == Usual) {
      return convert_all({.bits = 4, .floating = true}, Usual);
    }
    return with_constants(params.format.grid, dtype, convert_all);
  }
  // Dynamically indexed arrays live in slow local memory, so this path uses its own copies.
  const std::array<T, N> from = elements;
  Result to = {};
  BURNISH_KEEP_LOOP
  for (int i = 0; i < chunk.size; ++i) {
    to[i] = convert(from[i], params.format.grid, params.at(chunk.row, chunk.column + i), dtype);
  }
  const Result result = to;
  return result;
}

/// Past the chunk's size, the values are unspecified.
template <int N>
BURNISH_DEVICE Floats<N> load_packed(const WeightView& weight, Chunk chunk) {
  if (weight.table.defined()) {
    const int last = weight.table.columns - 1;
    return map(read_codes<N>(weight.elements, weight.layout, chunk),
               [&](int8_t code) { return weight.table.row(chunk.row)[code & last]; });
  }
  return map_with_params<DType::kBF16>(
      read_codes<N>(weight.elements, weight.layout, chunk), weight.params, chunk,
      weight.decoded_type, [](int8_t code, Grid grid, GroupParams group_params, DType dtype) {
        return grid.value_of(grid.point_of(code), group_params, dtype);
      });
}

template <int N>
BURNISH_DEVICE Floats<N> load(const WeightView& weight, Chunk chunk) {
  return weight.packed ? load_packed<N>(weight, chunk) : load_any<N>(weight.elements, chunk);
}

}  // namespace burnish::cuda
