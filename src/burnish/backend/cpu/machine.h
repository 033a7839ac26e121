#pragma once

#include "backend/cpu/code_kernels.h"
#include "backend/cpu/search_kernels.h"
#include "backend/cpu/thin_kernels.h"
#include "backend/cpu/tile_kernels.h"
#include "backend/cpu/vector_kernels.h"
#include "tensor/buffer_pool.h"

namespace burnish::cpu {

/// What the threaded kernels share: the SIMD loops for this CPU, and a buffer pool.
struct Machine {
  const VectorKernels& vectors = vector_kernels();
  const CodeKernels& codes = code_kernels();
  const TileKernels& tiles = tile_kernels();
  const ThinKernels& thin = thin_kernels();
  const SearchKernels& search = search_kernels();
  BufferPool pool;

  Tensor empty(DType dtype, const Shape& shape) {
    return {dtype, shape, pool.take(element_count(shape) * size_of(dtype))};
  }
  Tensor scratch(int64_t rows, int64_t columns) { return empty(DType::kF32, {rows, columns}); }

  /// Dequantizes columns [begin, end) of a weight that has a codebook. `begin` is a multiple of 8.
  void look_up(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end,
               float* out) const {
    std::array<int8_t, 1024> indices;
    for (int64_t first = begin; first < end; first += std::ssize(indices)) {
      const int64_t count = std::min(std::ssize(indices), end - first);
      codes.unpack(weight.packed_codes.row<uint8_t>(row) + first / 8 * weight.layout.bits, count,
                   weight.layout, indices.data());
      vectors.look_up(weight.params.table.row<float>(row), indices.data(), count,
                      out + first - begin);
    }
  }

  /// Returns columns [begin, end) of a weight's row as floats. They are read in place from an F32
  /// weight, and are otherwise converted into `buffer`.
  const float* read_row(const Weight& weight, int64_t row, int64_t begin, int64_t end,
                        float* buffer) const {
    if (const auto* packed = std::get_if<PackedWeight>(&weight)) {
      packed->params.table.defined() ? look_up(*packed, row, begin, end, buffer)
                                     : codes.decode(*packed, row, begin, end, DType::kF32, buffer);
      return buffer;
    }
    const auto& dense = std::get<Tensor>(weight);
    if (dense.dtype() == DType::kF32) return dense.row<float>(row) + begin;
    vectors.widen(dense.dtype(), dense.row<std::byte>(row) + begin * size_of(dense.dtype()),
                  end - begin, buffer);
    return buffer;
  }
};

inline Strided<const float> reading(const Tensor& x) { return {x.row<float>(0), x.stride()}; }
inline Strided<float> writing(const Tensor& x) { return {x.row<float>(0), x.stride()}; }

}  // namespace burnish::cpu
