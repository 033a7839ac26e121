#include "quant/formats/layer_parts.h"

#include <algorithm>

#include "base/error.h"
#include "io/unsupported.h"

namespace burnish {

void reject_quantized_stack(const TensorStore& store, const std::string& name) {
  throw UnsupportedFormat(
      "{} is a stack of quantized matrices, {}, in a layout that is unsupported by this version. "
      "{}",
      store.place_of(name), to_string(store.at(name).shape), kUseUnquantized);
}

const Shape& require_axes(const TensorStore& store, const std::string& name, size_t axes) {
  constexpr int64_t kMaxLength = 1 << 24;
  const Shape& shape = store.at(name).shape;
  const auto unusable = [](int64_t length) { return length < 1 || length > kMaxLength; };
  if (axes == 2 && shape.size() == 3 && shape[0] > 1) reject_quantized_stack(store, name);
  if (shape.size() != axes || std::any_of(shape.begin(), shape.end(), unusable)) {
    throw InputError(
        "{} has shape {}; expected {} axes, each of 1 to {}. Check that the config belongs to "
        "these weights.",
        store.place_of(name), to_string(shape), axes, kMaxLength);
  }
  return shape;
}

DType require_weight_type(const TensorStore& store, const std::string& name) {
  store.require({name, DType::kF32, store.at(name).shape});
  return store.at(name).dtype;
}

LayerTensor per_group(const QuantizedLayer& layer, TensorRole holds, std::string_view suffix,
                      DType dtype) {
  if (layer.scheme().strategy == Strategy::kTensor)
    return {{layer.name(suffix), dtype, {1}}, holds};
  return {{layer.name(suffix), dtype, layer.scales_shape()}, holds, true};
}

BitLayout bit_layout(const QuantizedLayer& layer) {
  const Grid& grid = layer.scheme().grid;
  return grid.floating ? BitLayout{grid.bits} : BitLayout::offset_binary(grid.bits);
}

QuantParams params_from(const QuantizedLayer& layer, const Tensor& scales,
                        const Tensor& zero_points) {
  const int64_t groups = layer.scales_shape()[1];
  const Shape shape = {element_count(scales.shape()) / groups, groups};
  return {.grid = layer.scheme().grid,
          .group_shape = layer.scheme().group_shape(),
          .scales = scales.reshape(shape),
          .zero_points = zero_points.defined() ? zero_points.reshape(shape) : Tensor()};
}

Tensor scalar(float value) {
  Tensor tensor(DType::kF32, {1});
  *tensor.row<float>(0) = value;
  return tensor;
}

float positive_scalar(const Tensor& tensor, const std::string& name) {
  const float value = load_float(tensor.dtype(), tensor.host().row(0), 0);
  if (value > 0 && std::isfinite(value) && std::isfinite(1 / value)) return value;
  throw InputError("`{}` is {}; expected a positive scale. Quantize or download the model again.",
                   name, value);
}

bool scatters_columns(const TensorStore& store, const QuantizedLayer& layer,
                      const std::string& name) {
  if (store.find(name) == nullptr) return false;
  store.require({name, DType::kI32, {layer.columns}});
  const Tensor table = store.read(name);
  const std::span<const int32_t> groups(table.row<int32_t>(0), layer.columns);
  // -1 marks a g_idx that was allocated but never filled in.
  if (std::count(groups.begin(), groups.end(), -1) > 0) return false;
  const int64_t count = layer.scales_shape()[1];
  const int64_t width = layer.scheme().group_shape().columns;
  bool scatters = false;
  for (int64_t column = 0; column < layer.columns; ++column) {
    if (groups[column] < 0 || groups[column] >= count) {
      throw InputError("{} puts column {} in group {}, but there are {} groups. It is damaged.",
                       store.place_of(name), column, groups[column], count);
    }
    scatters = scatters || groups[column] != column / width;
  }
  return scatters;
}

}  // namespace burnish
