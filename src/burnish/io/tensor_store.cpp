#include "io/tensor_store.h"

#include "base/error.h"

namespace burnish {

const TensorInfo& TensorStore::at(const std::string& name) const {
  if (const TensorInfo* found = find(name)) return *found;
  throw InputError(
      "{} has no tensor `{}`, which its config implies. Check that the config belongs to these "
      "weights and that they are complete.",
      place(), name);
}

void TensorStore::require(const TensorInfo& expected) const {
  const TensorInfo& found = at(expected.name);
  const bool any_float = is_weight_type(expected.dtype);
  if (any_float ? !is_weight_type(found.dtype) : found.dtype != expected.dtype) {
    throw InputError("{} is {}; expected {}. Check that the config says how it is quantized.",
                     place_of(expected.name), name_of(found.dtype),
                     any_float ? "BF16, F16 or F32" : name_of(expected.dtype));
  }
  const bool single = element_count(found.shape) == 1 && element_count(expected.shape) == 1;
  if (found.shape != expected.shape && !single) {
    throw InputError(
        "{} has shape {}, but the config implies {}. Check that the config belongs to these "
        "weights.",
        place_of(expected.name), to_string(found.shape), to_string(expected.shape));
  }
}

Tensor TensorStore::read(const std::string& name) const {
  Tensor tensor(at(name).dtype, at(name).shape);
  read(name, 0, tensor.bytes());
  return tensor;
}

Tensor TensorStore::fetch(Backend& backend, const std::string& name, int64_t offset,
                          const Shape& shape) const {
  Tensor tensor = backend.upload(fetch_raw(backend, name, offset, shape));
  if (!is_float_type(tensor.dtype())) return tensor;
  const std::optional<int64_t> index = backend.find_non_finite(tensor);
  if (index) reject_value(name, offset / size_of(tensor.dtype()) + *index);
  return tensor;
}

void TensorStore::reject_value(const std::string& name, int64_t index) const {
  const TensorInfo& info = at(name);
  const Tensor value(info.dtype, {1});
  read(name, index * size_of(info.dtype), value.bytes());
  Shape position(info.shape.size());
  for (size_t axis = position.size(); axis-- > 0; index /= info.shape[axis]) {
    position[axis] = index % info.shape[axis];
  }
  throw InputError("{} holds {} at {}. The model is damaged; download or export it again.",
                   place_of(name),
                   std::isnan(load_float(info.dtype, value.row(0), 0)) ? "NaN" : "an infinity",
                   to_string(position));
}

}  // namespace burnish
