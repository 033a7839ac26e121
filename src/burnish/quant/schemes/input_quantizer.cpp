#include "quant/schemes/input_quantizer.h"

#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

std::vector<TensorInfo> layout_of(const QuantizedLayer& layer, Side side) {
  if (!layer.encoding.has_scale(side)) return {};
  const Scheme& scheme = *layer.encoding.at(side);
  const std::string stem = layer.name(side == Side::kInput ? "input" : "output");
  if (scheme.dynamic) {
    return {
        {stem + (layer.format().reciprocal_scales ? "_scale" : "_global_scale"), DType::kF32, {1}}};
  }
  std::vector<TensorInfo> tensors = {{stem + "_scale", layer.dtype, {1}}};
  if (!scheme.grid.symmetric) tensors.push_back({stem + "_zero_point", DType::kI8, {1}});
  return tensors;
}

}  // namespace

InputQuantizer InputQuantizer::calibrated(const Scheme& scheme, Range range, DType dtype) {
  range = {round_to(dtype, range.low), round_to(dtype, range.high)};
  const ScaleFormat format(scheme.grid);
  if (scheme.dynamic) return {scheme, {format.global_scale_for(range, dtype)}};
  return {scheme, format.min_max(range, dtype)};
}

QuantParams InputQuantizer::params_for(Backend& backend, const Tensor& x) const {
  if (scheme.dynamic)
    return ops::min_max_params(backend, x, {scheme.grid, stored.scale}, scheme.group_shape());
  QuantParams params{.grid = scheme.grid,
                     .scales = Tensor(DType::kF32, {1, 1}),
                     .zero_points = scheme.grid.symmetric ? Tensor() : Tensor(DType::kI8, {1, 1})};
  params.set(0, 0, stored);
  return params;
}

Tensor InputQuantizer::operator()(Backend& backend, const Tensor& x) const {
  return ops::fake_quantize(backend, x, params_for(backend, x));
}

std::vector<TensorInfo> activation_layout(const QuantizedLayer& layer) {
  std::vector<TensorInfo> tensors = layout_of(layer, Side::kInput);
  for (const TensorInfo& tensor : layout_of(layer, Side::kOutput)) tensors.push_back(tensor);
  return tensors;
}

void store_quantizer(const QuantizedLayer& layer, Side side, const InputQuantizer& quantizer,
                     const TensorSink& sink) {
  for (const TensorInfo& info : layout_of(layer, side)) {
    const Tensor tensor(info.dtype, info.shape);
    if (info.dtype == DType::kI8) {
      *tensor.row<int8_t>(0) = static_cast<int8_t>(quantizer.stored.zero);
    } else {
      store_float(info.dtype, tensor.row(0), 0, quantizer.stored.scale);
    }
    sink(info.name, 0, tensor);
  }
}

std::optional<InputQuantizer> load_quantizer(const TensorStore& store, const QuantizedLayer& layer,
                                             Side side) {
  const std::optional<Scheme>& scheme = layer.encoding.at(side);
  if (!scheme) return std::nullopt;
  InputQuantizer quantizer{*scheme};
  for (const TensorInfo& info : layout_of(layer, side)) {
    const Tensor tensor = store.read(info.name);
    if (info.dtype == DType::kI8) {
      quantizer.stored.zero = *tensor.row<int8_t>(0);
    } else {
      const float scale = positive_scalar(tensor, info.name);
      quantizer.stored.scale = layer.format().reciprocal_scales ? 1 / scale : scale;
    }
  }
  return quantizer;
}

}  // namespace burnish
