#pragma once

#include <variant>

#include "base/integers.h"
#include "tensor/scale_format.h"
#include "tensor/tensor.h"

namespace burnish {

/// Returns a range as a [1, 2] host tensor of a weight type.
inline Tensor range_as_tensor(Range range, DType dtype) {
  Tensor ends(dtype, {1, 2});
  store_float(dtype, ends.row(0), 0, range.low);
  store_float(dtype, ends.row(0), 1, range.high);
  return ends;
}

/// The shape of a quantization group: the rows and columns of a matrix that share one scale. It is
/// {1, 128} for group size 128, {1, kAll} per channel, {128, 128} for FP8 blocks, and {kAll, kAll}
/// per tensor. Groups at the bottom and right edges may be smaller.
///
/// The scales form a table of [scale rows, groups], so a group is addressed by its `scale_row` and
/// by its index `group` within that row.
struct GroupShape {
  /// Stands for a whole axis, since no matrix is this large.
  static constexpr int64_t kAll = INT32_MAX;

  int64_t rows = kAll;
  int64_t columns = kAll;

  bool operator==(const GroupShape&) const = default;

  [[nodiscard]] Tensor of(const Tensor& x, int64_t scale_row, int64_t group) const {
    return x.slice_rows(scale_row * rows, std::min((scale_row + 1) * rows, x.rows()))
        .slice_columns(group * columns, std::min((group + 1) * columns, x.columns()));
  }

  /// Returns the shape of a matrix's table of scales, [scale rows, groups].
  [[nodiscard]] Shape count_in(int64_t matrix_rows, int64_t matrix_columns) const {
    return {ceil_div(matrix_rows, rows), ceil_div(matrix_columns, columns)};
  }
};

/// The quantization parameters of a matrix: its grid, and each group's scale and zero point.
struct QuantParams {
  Grid grid;
  GroupShape group_shape;
  Tensor scales;       // [scale rows, groups] of ScaleFormat::scale_type. If undefined, all are 1.
  Tensor zero_points;  // I8, shaped like `scales`. Undefined on a symmetric grid.
  float global_scale = 1;
  /// I32 [columns]: each column's group (GPTQ's g_idx). Undefined if groups are contiguous.
  Tensor column_groups;
  /// F32 [rows, 2^bits]: each row's codebook. If defined, it replaces the grid and the scales.
  Tensor table;
  float min_nested_scale = 0;  // See ScaleFormat.

  [[nodiscard]] ScaleFormat format() const { return {grid, global_scale, min_nested_scale}; }
  [[nodiscard]] int64_t groups() const { return scales.columns(); }

  /// Returns the type that dequantized values are rounded to.
  [[nodiscard]] DType decoded_type() const {
    return format().is_plain() ? scales.dtype() : DType::kBF16;
  }

  /// Returns the type that dequantized values have inside a runtime's matrix product, where FP4 and
  /// MX weights are not first rounded to BF16.
  [[nodiscard]] DType product_type() const {
    return format().is_plain() ? scales.dtype() : DType::kF32;
  }

  [[nodiscard]] GroupParams at(int64_t scale_row, int64_t group) const {
    if (!scales.defined()) return kUnitScale;
    return format().load(scales.dtype(), scales.row(scale_row), zero_points.row<int8_t>(scale_row),
                         group);
  }

  void set(int64_t scale_row, int64_t group, StoredParams stored) const {
    format().store(scales.dtype(), scales.row(scale_row), zero_points.row<int8_t>(scale_row), group,
                   stored);
  }
};

/// The result of a quantization algorithm: one code for each weight, and the scales.
struct QuantizedWeight {
  Tensor codes;  // I8 [out, in].
  QuantParams params;
  /// Used if `codes` is undefined: float values that are rounded to nearest while they are packed.
  Tensor unrounded;
};

/// How codes are packed. Each row is a little-endian sequence of bit fields that are `bits` wide,
/// and each field holds code + offset.
struct BitLayout {
  int bits = 8;
  int offset = 0;  // 0, or the field's top bit.

  bool operator==(const BitLayout&) const = default;

  /// Returns the layout for signed integers in which the most negative code is stored as zero.
  static constexpr BitLayout offset_binary(int bits) { return {bits, 1 << (bits - 1)}; }

  [[nodiscard]] constexpr uint32_t field_of(int8_t code) const { return (code + offset) & mask(); }
  /// Returns the code in the lowest bit field of `word`.
  [[nodiscard]] constexpr int8_t code_of(uint64_t word) const {
    return static_cast<int8_t>((word & mask()) - offset);
  }
  [[nodiscard]] constexpr uint32_t mask() const { return (1U << bits) - 1; }

  /// Returns the number of `dtype` elements that a packed row of `codes` codes takes.
  [[nodiscard]] int64_t length(int64_t codes, DType dtype) const {
    return ceil_div(codes * bits, 8 * size_of(dtype));
  }
};

inline constexpr BitLayout kWholeBytes;

/// A quantized weight in the packed form in which it is stored and multiplied.
struct PackedWeight {
  Tensor packed_codes;  // One row for each output channel, of any element type.
  BitLayout layout;
  int64_t columns = 0;
  QuantParams params;
};

/// The [out, in] matrix of a linear layer: dense in any weight type, or packed.
using Weight = std::variant<Tensor, PackedWeight>;

inline int64_t output_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->packed_codes.rows() : std::get<Tensor>(weight).rows();
}

inline int64_t input_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->columns : std::get<Tensor>(weight).columns();
}

}  // namespace burnish
