#include "tensor/tensor.h"

#include <fmt/ranges.h>

#include <functional>
#include <numeric>

#include "base/error.h"
#include "tensor/buffer_pool.h"

namespace burnish {

int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

Tensor::Tensor(DType dtype, const Shape& shape)
    : Tensor(dtype, shape, allocate_buffer(element_count(shape) * size_of(dtype))) {}

Tensor::Tensor(DType dtype, Shape shape, std::shared_ptr<std::byte> storage, Device* device)
    : data_(std::move(storage)),
      device_(device),
      shape_(std::move(shape)),
      dtype_(dtype),
      element_size_(size_of(dtype)),
      rows_(1),
      columns_(shape_.empty() ? 1 : shape_.back()),
      stride_(columns_) {
  for (size_t axis = 0; axis + 1 < shape_.size(); ++axis) rows_ *= shape_[axis];
}

std::span<std::byte> Tensor::bytes() const {
  BURNISH_ASSERT(stride_ == columns_ || rows_ <= 1);
  return {row<std::byte>(0), static_cast<size_t>(rows_ * row_bytes())};
}

void Tensor::fail_on_device() { fail_assertion("on_host()", __FILE__, __LINE__); }

int64_t Tensor::storage_bytes() const {
  return rows_ == 0 ? 0 : (rows_ - 1) * stride_ * element_size_ + row_bytes();
}

Tensor Tensor::over(std::shared_ptr<std::byte> storage, Device* device) const {
  Tensor result = *this;
  result.data_ = std::move(storage);
  result.device_ = device;
  return result;
}

Tensor Tensor::view(int64_t offset, int64_t rows, int64_t columns) const {
  Tensor result(dtype_, {rows, columns}, {data_, data_.get() + offset * element_size_}, device_);
  result.stride_ = stride_;
  return result;
}

Tensor Tensor::slice_rows(int64_t begin, int64_t end) const {
  BURNISH_ASSERT(0 <= begin && begin <= end && end <= rows_);
  return view(begin * stride_, end - begin, columns_);
}

Tensor Tensor::slice_columns(int64_t begin, int64_t end) const {
  BURNISH_ASSERT(0 <= begin && begin <= end && end <= columns_);
  return view(begin, rows_, end - begin);
}

Tensor Tensor::reshape(Shape shape) const {
  BURNISH_ASSERT(element_count(shape) == rows_ * columns_ && (stride_ == columns_ || rows_ <= 1));
  return {dtype_, std::move(shape), data_, device_};
}

Tensor Tensor::reinterpret(DType dtype) const {
  BURNISH_ASSERT(size_of(dtype) == element_size_);
  Tensor result = *this;
  result.dtype_ = dtype;
  return result;
}

}  // namespace burnish
