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

class Tensor;

/// Memory that the host cannot address.
class Device {
 public:
  virtual ~Device() = default;

  /// A copy on the host, as `x` is once the work given so far is done.
  virtual Tensor download(const Tensor& x) = 0;
};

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
  /// A device's storage must keep the device alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage, Device* device = nullptr);

  [[nodiscard]] bool defined() const { return data_ != nullptr; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] int64_t row_bytes() const { return columns_ * element_size_; }

  [[nodiscard]] bool on_host() const { return device_ == nullptr; }
  /// Itself, or else a copy on the host.
  [[nodiscard]] Tensor host() const { return on_host() ? *this : device_->download(*this); }

  /// The start of a row on the host. `T` must match the element type, or be void.
  template <typename T = void>
  [[nodiscard]] T* row(int64_t index) const {
    if (!on_host()) fail_on_device();
    return static_cast<T*>(static_cast<void*>(data_.get() + index * stride_ * element_size_));
  }
  /// All the elements, on the host. There must be no gaps between rows.
  [[nodiscard]] std::span<std::byte> bytes() const;

  /// For devices: the bytes from the first element to the last, gaps included.
  [[nodiscard]] const std::shared_ptr<std::byte>& storage() const { return data_; }
  [[nodiscard]] int64_t storage_bytes() const;
  [[nodiscard]] Device* device() const { return device_; }
  /// The same layout in other storage.
  [[nodiscard]] Tensor over(std::shared_ptr<std::byte> storage, Device* device) const;

  [[nodiscard]] Tensor slice_rows(int64_t begin, int64_t end) const;
  [[nodiscard]] Tensor slice_columns(int64_t begin, int64_t end) const;
  /// The same elements in another shape. There must be no gaps between rows.
  [[nodiscard]] Tensor reshape(Shape shape) const;
  /// The same bytes as elements of another type of the same size.
  [[nodiscard]] Tensor reinterpret(DType dtype) const;

 private:
  [[noreturn]] static void fail_on_device();
  [[nodiscard]] Tensor view(int64_t offset, int64_t rows, int64_t columns) const;

  std::shared_ptr<std::byte> data_;
  Device* device_ = nullptr;
  Shape shape_;
  DType dtype_ = DType::kF32;
  int64_t element_size_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t stride_ = 0;
};

}  // namespace burnish
