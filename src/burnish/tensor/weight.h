#pragma once

#include <variant>

#include "base/integers.h"
#include "tensor/grid.h"
#include "tensor/tensor.h"

namespace burnish {

/// A range as a row of two values of a weight type, on the host.
inline Tensor ends_of(Range range, DType dtype) {
  Tensor ends(dtype, {1, 2});
  store_float(dtype, ends.row(0), 0, range.low);
  store_float(dtype, ends.row(0), 1, range.high);
  return ends;
}

/// The rows and columns of a matrix that share a scale. Parts at the far edges may be smaller.
struct GroupShape {
  /// More than any matrix has.
  static constexpr int64_t kAll = INT32_MAX;

  int64_t rows = kAll;
  int64_t columns = kAll;

  bool operator==(const GroupShape&) const = default;

  [[nodiscard]] Tensor of(const Tensor& x, int64_t band, int64_t group) const {
    return x.slice_rows(band * rows, std::min((band + 1) * rows, x.rows()))
        .slice_columns(group * columns, std::min((group + 1) * columns, x.columns()));
  }

  /// The parts of a matrix, as [bands, groups].
  [[nodiscard]] Shape count_in(int64_t matrix_rows, int64_t matrix_columns) const {
    return {ceil_div(matrix_rows, rows), ceil_div(matrix_columns, columns)};
  }
};

/// Where a grid is placed for each part of a matrix.
struct QuantParams {
  Grid grid;
  GroupShape part;
  Tensor scales;       // [bands, groups] of Grid::scale_type. Undefined for the bare grid.
  Tensor zero_points;  // I8, shaped like `scales`. Undefined on a symmetric grid.
  float global_scale = 1;
  Tensor column_groups;  // I32 [columns], if a group's columns are scattered over the row.
  /// F32 [rows, 2^bits]: instead of a grid and scales, what each field of a row stands for.
  Tensor table;
  float min_nested_scale = 0;  // `cover` gives no NVFP4 group a smaller scale.

  [[nodiscard]] int64_t groups() const { return scales.columns(); }

  /// What decoded values are rounded to.
  [[nodiscard]] DType decoded_type() const {
    return grid.scaling == Scaling::kPlain ? scales.dtype() : DType::kBF16;
  }

  /// The same within a runtime's product, where small floats are not widened first.
  [[nodiscard]] DType product_type() const {
    return grid.scaling == Scaling::kPlain ? scales.dtype() : DType::kF32;
  }

  [[nodiscard]] GroupParams at(int64_t band, int64_t group) const {
    if (!scales.defined()) return kBare;
    return grid.load(scales.dtype(), scales.row(band), zero_points.row<int8_t>(band), group,
                     global_scale);
  }

  /// Makes one part's grid cover a range of values of type `dtype`.
  void cover(int64_t band, int64_t group, Range range, DType dtype) const {
    grid.store(scales.dtype(), scales.row(band), zero_points.row<int8_t>(band), group,
               grid.cover(range, dtype, global_scale, min_nested_scale));
  }
};

/// What an algorithm produces: one code for each weight.
struct QuantizedWeight {
  Tensor codes;  // I8 [out, in].
  QuantParams params;
  /// May stand in for `codes`: values, each to get its nearest code in the pass that packs it.
  Tensor unrounded;
};

/// How a row of codes is stored: as a little-endian stream of fields that hold code + offset.
struct BitLayout {
  int bits = 8;
  int offset = 0;  // 0, or the field's top bit.

  bool operator==(const BitLayout&) const = default;

  /// For signed integers, with the most negative one as all zeros.
  static constexpr BitLayout offset_binary(int bits) { return {bits, 1 << (bits - 1)}; }

  [[nodiscard]] constexpr uint32_t field_of(int8_t code) const { return (code + offset) & mask(); }
  /// The code in the lowest field of `stream`.
  [[nodiscard]] constexpr int8_t code_of(uint64_t stream) const {
    return static_cast<int8_t>((stream & mask()) - offset);
  }
  [[nodiscard]] constexpr uint32_t mask() const { return (1U << bits) - 1; }

  /// The elements of `dtype` that a stream of so many codes takes.
  [[nodiscard]] int64_t length(int64_t codes, DType dtype) const {
    return ceil_div(codes * bits, 8 * size_of(dtype));
  }
};

inline constexpr BitLayout kWholeBytes;

/// Codes as they are stored and multiplied.
struct PackedWeight {
  Tensor streams;  // One row for each output, of any element type.
  BitLayout fields;
  int64_t columns = 0;
  QuantParams params;
};

/// The [out, in] matrix of a linear layer: dense in any weight type, or packed.
using Weight = std::variant<Tensor, PackedWeight>;

inline int64_t output_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->streams.rows() : std::get<Tensor>(weight).rows();
}

inline int64_t input_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->columns : std::get<Tensor>(weight).columns();
}

}  // namespace burnish
