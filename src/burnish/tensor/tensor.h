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
/// Formats a shape as "[576, 1536]".
std::string to_string(const Shape& shape);

class Tensor;

/// A device whose memory the host cannot address.
class Device {
 public:
  virtual ~Device() = default;

  /// Waits for the work submitted so far, and returns a copy of `x` on the host.
  virtual Tensor download(const Tensor& x) = 0;
};

/// A row-major array with a run-time element type. It is a handle: copies and slices share their
/// storage, and `const` does not protect the elements.
///
/// Kernels see any tensor as a matrix. The last axis gives the columns and the others the rows,
/// which lie `stride()` elements apart.
class Tensor {
 public:
  /// Makes an undefined tensor, for which `defined()` is false.
  Tensor() = default;
  /// Allocates uninitialised host memory. Hot paths use `Backend::empty`, which reuses buffers.
  Tensor(DType dtype, const Shape& shape);
  /// Wraps existing storage. Storage on a device must keep that device alive.
  Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage, Device* device = nullptr);

  [[nodiscard]] bool defined() const { return data_ != nullptr; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] int64_t rows() const { return rows_; }
  [[nodiscard]] int64_t columns() const { return columns_; }
  [[nodiscard]] int64_t stride() const { return stride_; }
  [[nodiscard]] int64_t row_bytes() const { return columns_ * element_size_; }

  [[nodiscard]] bool on_host() const { return device_ == nullptr; }
  /// Returns this tensor if it is on the host, and otherwise a copy on the host.
  [[nodiscard]] Tensor host() const { return on_host() ? *this : device_->download(*this); }

  /// Returns the start of a row. The tensor must be on the host, and `T` must match the element
  /// type or be void.
  template <typename T = void>
  [[nodiscard]] T* row(int64_t index) const {
    if (!on_host()) fail_on_device();
    return static_cast<T*>(static_cast<void*>(data_.get() + index * stride_ * element_size_));
  }
  /// Returns the bytes of a tensor that is contiguous and on the host.
  [[nodiscard]] std::span<std::byte> bytes() const;

  /// The raw storage, for device code. It spans the first element to the last, with any row
  /// padding.
  [[nodiscard]] const std::shared_ptr<std::byte>& storage() const { return data_; }
  [[nodiscard]] int64_t storage_bytes() const;
  [[nodiscard]] Device* device() const { return device_; }
  /// Returns a tensor with this type, shape and stride on other storage.
  [[nodiscard]] Tensor over(std::shared_ptr<std::byte> storage, Device* device) const;

  [[nodiscard]] Tensor slice_rows(int64_t begin, int64_t end) const;
  [[nodiscard]] Tensor slice_columns(int64_t begin, int64_t end) const;
  /// Returns a view with another shape. The tensor must be contiguous.
  [[nodiscard]] Tensor reshape(Shape shape) const;
  /// Returns a view of the bytes as another element type of the same size.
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
