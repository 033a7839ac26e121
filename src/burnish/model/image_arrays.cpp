#include "model/image_arrays.h"

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr int64_t kMaxImageIntegers = 1 << 20;

}  // namespace

std::string ImageArrays::name_in_file(int64_t sample, const std::string& name) {
  return fmt::format("{}.{}", sample, name);
}

const TensorInfo& ImageArrays::find(const std::string& name) const {
  const auto found = file_->tensors().find(name_in_file(sample_, name));
  if (found == file_->tensors().end()) throw InputError("it has no `{}`", name);
  const DType dtype = found->second.dtype;
  if (name == kPixels ? !is_weight_type(dtype) : dtype != DType::kI64)
    throw InputError("its `{}` is {}", name, name_of(dtype));
  return found->second;
}

const Shape& ImageArrays::pixel_shape() const { return find(kPixels).shape; }

std::vector<int64_t> ImageArrays::integers(const std::string& name) const {
  const TensorInfo& tensor = find(name);
  const int64_t count = element_count(tensor.shape);
  if (count > kMaxImageIntegers) {
    throw InputError("its `{}` has {}; the limit is {}", name, count_of(count, "number"),
                     count_of(kMaxImageIntegers, "number"));
  }
  std::vector<int64_t> values(count);
  file_->read(tensor.name, 0, std::as_writable_bytes(std::span(values)));
  return values;
}

Tensor ImageArrays::pixels(int64_t offset, const Shape& shape) const {
  const TensorInfo& tensor = find(kPixels);
  Tensor values(tensor.dtype, shape);
  file_->read(tensor.name, offset * size_of(tensor.dtype), values.bytes());
  return values;
}

}  // namespace burnish
