#pragma once

#include <variant>

#include "base/integers.h"
#include "tensor/grid.h"
#include "tensor/tensor.h"

namespace burnish {

/// Where a grid is placed for each part of a matrix. The shape of `scales` gives the parts:
/// [1, 1] for the whole matrix, [rows, 1] for each row, [rows, groups] for equal runs of columns.
struct Placements {
  IntGrid grid;
  Tensor scales;       // Of a weight type.
  Tensor zero_points;  // I8, shaped like `scales`. Undefined on a symmetric grid.

  [[nodiscard]] int64_t groups() const { return scales.columns(); }

  [[nodiscard]] Placement at(int64_t row, int64_t group) const {
    if (scales.rows() == 1) row = 0;
    return {load_float(scales.dtype(), scales.row(row), group),
            grid.symmetric ? 0 : static_cast<float>(zero_points.row<int8_t>(row)[group])};
  }

  void set(int64_t row, int64_t group, Placement placement) const {
    store_float(scales.dtype(), scales.row(row), group, placement.scale);
    if (!grid.symmetric) zero_points.row<int8_t>(row)[group] = static_cast<int8_t>(placement.zero);
  }
};

/// What an algorithm produces: one signed code for each weight.
struct QuantizedWeight {
  Tensor codes;  // I8 [out, in].
  Placements placements;
};

/// Codes as they are stored and multiplied. Each row is a little-endian stream of `bits`-bit
/// fields, each holding code + 2^(bits - 1), filled with zeros to a whole word.
struct PackedWeight {
  Tensor words;  // I32 [out, packed_words(in, bits)].
  int64_t columns = 0;
  Placements placements;
};

constexpr int64_t packed_words(int64_t codes, int bits) { return ceil_div(codes * bits, 32); }

/// The [out, in] matrix of a linear layer: dense in any weight type, or packed.
using Weight = std::variant<Tensor, PackedWeight>;

inline int64_t output_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->words.rows() : std::get<Tensor>(weight).rows();
}

inline int64_t input_width(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  return packed != nullptr ? packed->columns : std::get<Tensor>(weight).columns();
}

}  // namespace burnish
