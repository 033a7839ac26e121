#pragma once

// Chunks of codes: to and from their streams, and to and from values. The arithmetic is Grid's and
// Fields' own. What is added here only turns their choices into constants, outside the loops.

#include "backend/cuda/kernels/elements.h"

namespace burnish::cuda {

template <int N>
using Codes = std::array<int8_t, N>;

/// Eight fields are a whole number of bytes.
template <int N>
BURNISH_DEVICE Codes<N> read_codes(const Matrix& streams, BitLayout fields, Chunk chunk) {
  const auto unpack = [&](int bits) {
    Codes<N> codes;
    BURNISH_UNROLL
    for (int first = 0; first < N; first += 8) {
      const int offset = (chunk.column + first) / 8 * bits;
      const uint8_t* from = streams.row<uint8_t>(chunk.row) + offset;
      const int size = std::min(bits, streams.row_bytes - offset);
      const uint64_t stream = bits == 4 ? std::bit_cast<uint32_t>(read<4>(from, size))
                                        : std::bit_cast<uint64_t>(read<8>(from, size));
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i)
        codes[first + i] = BitLayout{bits, fields.offset}.code_of(stream >> i * bits);
    }
    return codes;
  };
  return fields.bits == 4 ? unpack(4) : unpack(fields.bits);
}

/// The last chunk of a row also clears the rest of its stream.
template <size_t N>
BURNISH_DEVICE void write_codes(const std::array<int8_t, N>& codes, BitLayout fields,
                                const Matrix& streams, Chunk chunk, int columns) {
  uint8_t* row = streams.row<uint8_t>(chunk.row);
  const auto pack = [&](int bits) {
    BURNISH_UNROLL
    for (int first = 0; first < int{N}; first += 8) {
      uint64_t stream = 0;
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i)
        stream |= uint64_t{BitLayout{bits, fields.offset}.field_of(codes[first + i])} << i * bits;
      if (chunk.size < first + 8)
        stream &= (uint64_t{1} << std::max(chunk.size - first, 0) * bits) - 1;
      const int offset = (chunk.column + first) / 8 * bits;
      const int size = std::min(bits, streams.row_bytes - offset);
      if (bits == 4) {
        write(std::bit_cast<std::array<uint8_t, 4>>(static_cast<uint32_t>(stream)), size,
              row + offset);
      } else {
        write(std::bit_cast<std::array<uint8_t, 8>>(stream), size, row + offset);
      }
    }
  };
  fields.bits == 4 ? pack(4) : pack(fields.bits);
  if (chunk.column + chunk.size < columns) return;
  BURNISH_KEEP_LOOP
  for (int i = (chunk.column + int{N}) / 8 * fields.bits; i < streams.row_bytes; ++i) row[i] = 0;
}

/// Calls `work(grid, dtype)` with a constant weight type and a constant kind of point. The grid's
/// scaling is left out, since placements have been read by then.
template <typename Work>
BURNISH_DEVICE auto with_constants(Grid grid, DType dtype, Work work) {
  const auto with_type = [&](Grid points) {
    if (dtype == DType::kF32) return work(points, DType::kF32);
    return dtype == DType::kBF16 ? work(points, DType::kBF16) : work(points, DType::kF16);
  };
  if (!grid.floating) return with_type({.bits = grid.bits});
  return with_type({.bits = grid.bits, .floating = true});
}

/// `convert(element, grid, placement, dtype)` for each element of a chunk. `Usual` is what `dtype`
/// is for NVFP4.
template <DType Usual, typename T, size_t N, typename Convert>
BURNISH_DEVICE auto map_placed(const std::array<T, N>& elements, const QuantParamsView& params,
                               Chunk chunk, DType dtype, Convert convert) {
  static_assert(N <= QuantParamsView::kRun);
  using Result = std::array<decltype(convert(elements[0], Grid(), GroupParams(), dtype)), N>;
  if (params.regular) {
    const GroupParams group_params =
        params.of_group(chunk.row, params.group_columns.quotient(chunk.column));
    const auto convert_all = [&](Grid grid, DType type) {
      return map(elements, [&](T element) { return convert(element, grid, group_params, type); });
    };
    // NVFP4 has the most placements for its bytes, and so the least time to spare.
    if (params.grid.scaling == Scaling::kNested && params.grid.bits == 4 && dtype == Usual) {
      return convert_all({.bits = 4, .floating = true}, Usual);
    }
    return with_constants(params.grid, dtype, convert_all);
  }
  // Arrays with a variable index live in slow memory, so this case has copies of its own.
  const std::array<T, N> from = elements;
  Result to = {};
  BURNISH_KEEP_LOOP
  for (int i = 0; i < chunk.size; ++i) {
    to[i] = convert(from[i], params.grid, params.at(chunk.row, chunk.column + i), dtype);
  }
  const Result result = to;
  return result;
}

/// Past the chunk's size, the values are unspecified.
template <int N>
BURNISH_DEVICE Floats<N> load_packed(const WeightView& weight, Chunk chunk) {
  if (weight.table.defined()) {
    const int last = weight.table.columns - 1;
    return map(read_codes<N>(weight.elements, weight.fields, chunk),
               [&](int8_t code) { return weight.table.row(chunk.row)[code & last]; });
  }
  return map_placed<DType::kBF16>(
      read_codes<N>(weight.elements, weight.fields, chunk), weight.params, chunk,
      weight.decoded_type, [](int8_t code, Grid grid, GroupParams group_params, DType dtype) {
        return grid.value_of(grid.point_of(code), group_params, dtype);
      });
}

template <int N>
BURNISH_DEVICE Floats<N> load(const WeightView& weight, Chunk chunk) {
  return weight.packed ? load_packed<N>(weight, chunk) : load_any<N>(weight.elements, chunk);
}

}  // namespace burnish::cuda
