#pragma once

// Tensors and weights as plain data, which a kernel can take by value.

#include "backend/backend.h"

namespace burnish::cuda {

/// Divides numbers below 2^31 with a multiplication, since a GPU has no integer divider
/// (Granlund and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(int64_t divisor)
      : divisor_(static_cast<uint32_t>(std::max<int64_t>(divisor, 1))),
        shift_(31 + std::bit_width(divisor_ - 1)),
        factor_(static_cast<uint32_t>(((uint64_t{1} << shift_) + divisor_ - 1) / divisor_)) {}

  [[nodiscard]] constexpr int value() const { return static_cast<int>(divisor_); }
  [[nodiscard]] constexpr int quotient(int x) const {
    return static_cast<int>(uint64_t{static_cast<uint32_t>(x)} * factor_ >> shift_);
  }
  [[nodiscard]] constexpr int remainder(int x) const { return x - quotient(x) * value(); }

 private:
  uint32_t divisor_ = 1;
  uint32_t shift_ = 0;
  uint32_t factor_ = 1;
};

/// Consecutive elements of a row that one thread handles.
struct Chunk {
  int row;
  int column;
  int size;  // The last chunk of a row may be shorter.
};

/// A matrix cut into chunks of N elements, numbered row by row.
template <int N>
struct Chunks {
  Chunks() = default;
  Chunks(int64_t rows, int64_t columns)
      : count(rows * ceil_div(columns, N)),
        columns(static_cast<int>(columns)),
        per_row(ceil_div(columns, N)) {}

  [[nodiscard]] constexpr Chunk operator[](int index) const {
    const int column = per_row.remainder(index) * N;
    return {per_row.quotient(index), column, std::min(N, columns - column)};
  }

  int64_t count = 0;
  int columns = 0;
  Divisor per_row;
};

/// A tensor in the GPU's memory.
struct Matrix {
  std::byte* data = nullptr;
  int64_t stride = 0;  // In bytes.
  int rows = 0;
  int columns = 0;
  int row_bytes = 0;
  DType dtype = DType::kF32;

  [[nodiscard]] constexpr bool defined() const { return data != nullptr; }

  template <typename T = float>
  [[nodiscard]] BURNISH_SHARED T* row(int64_t index) const {
    return static_cast<T*>(static_cast<void*>(data + index * stride));
  }
  template <typename T = float>
  [[nodiscard]] BURNISH_SHARED T* at(Chunk chunk) const {
    return row<T>(chunk.row) + chunk.column;
  }
};

struct QuantParamsView {
  /// If `regular`, an aligned chunk of up to this many columns lies within one group.
  static constexpr int kRun = 16;

  ScaleFormat format;
  bool regular = true;
  Divisor group_rows;
  Divisor group_columns;
  Matrix scales;
  Matrix zero_points;
  const int32_t* column_groups = nullptr;

  [[nodiscard]] BURNISH_SHARED GroupParams of_group(int row, int group) const {
    if (!scales.defined()) return {kUnitScale.scale, kUnitScale.zero};
    const int scale_row = group_rows.quotient(row);
    return format.load(scales.dtype, scales.row<void>(scale_row),
                       zero_points.row<int8_t>(scale_row), group);
  }
  BURNISH_SHARED void set(int scale_row, int group, StoredParams stored) const {
    format.store(scales.dtype, scales.row<void>(scale_row), zero_points.row<int8_t>(scale_row),
                 group, stored);
  }
  [[nodiscard]] BURNISH_SHARED GroupParams at(int row, int column) const {
    return of_group(
        row, column_groups != nullptr ? column_groups[column] : group_columns.quotient(column));
  }
};

/// A dense weight, or the codes and scales of a packed one.
struct WeightView {
  Matrix elements;
  bool packed = false;
  DType decoded_type = DType::kF32;
  BitLayout layout;
  QuantParamsView params;
  Matrix table;
};

}  // namespace burnish::cuda
