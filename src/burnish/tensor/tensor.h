#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tensor/dtype.h"

namespace burnish {

using Shape = std::vector<int64_t>;

int64_t element_count(const Shape& shape);
/// "[576, 1536]".
std::string to_string(const Shape& shape);

/// A row-major array with a run-time element type. It is a handle: copies and slices share their
/// storage, and `const` does not protect the elements.
///
/// Kernels see any tensor as a matrix. The last axis gives the columns and the others the rows,
/// which lie `stride()` elements apart.
class Tensor {
 public:
  /// No tensor: `defined()` is false.
  Tensor() = default;
  /// Uninitialised, on the heap. Hot paths use `Backend::empty`, which reuses buffers.
  Tensor(DType dtype, const Shape& shape);
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage);

  [[nodiscard]] bool defined() const { return data_ != nullptr; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] int64_t row_bytes() const { return columns_ * element_size_; }

  /// The start of a row. `T` must match the element type, or be void.
  template <typename T = void>
  [[nodiscard]] T* row(int64_t index) const {
    return static_cast<T*>(static_cast<void*>(data_.get() + index * stride_ * element_size_));
  }
  /// All the elements. There must be no gaps between rows.
  [[nodiscard]] std::span<std::byte> bytes() const;

  [[nodiscard]] Tensor slice_rows(int64_t begin, int64_t end) const;
  [[nodiscard]] Tensor slice_columns(int64_t begin, int64_t end) const;
  /// The same elements in another shape. There must be no gaps between rows.
  [[nodiscard]] Tensor reshape(Shape shape) const;
  /// The same bytes as elements of another type of the same size.
  [[nodiscard]] Tensor reinterpret(DType dtype) const;

 private:
  [[nodiscard]] Tensor view(int64_t offset, int64_t rows, int64_t columns) const;

  std::shared_ptr<std::byte> data_;
  Shape shape_;
  DType dtype_ = DType::kF32;
  int64_t element_size_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t stride_ = 0;
};

}  // namespace burnish
