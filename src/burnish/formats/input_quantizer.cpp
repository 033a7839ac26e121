#include "formats/input_quantizer.h"

#include "formats/layer_parts.h"
#include "ops/ops.h"

namespace burnish {

InputQuantizer InputQuantizer::calibrated(const Scheme& scheme, Range range, DType dtype) {
  range = {round_to(dtype, range.low), round_to(dtype, range.high)};
  if (scheme.dynamic) return {scheme, {scheme.grid.global_scale(range, dtype)}};
  return {scheme, scheme.grid.cover(range, dtype)};
}

Placements InputQuantizer::place(Backend& backend, const Tensor& x) const {
  if (scheme.dynamic)
    return ops::cover_ranges(backend, x, scheme.grid, scheme.part(), stored.scale);
  Placements placements{.grid = scheme.grid, .scales = scalar(stored.scale).reshape({1, 1})};
  if (!scheme.grid.symmetric) {
    placements.zero_points = Tensor(DType::kI8, {1, 1});
    *placements.zero_points.row<int8_t>(0) = static_cast<int8_t>(stored.zero);
  }
  return placements;
}

Tensor InputQuantizer::operator()(Backend& backend, const Tensor& x) const {
  return ops::snap(backend, x, place(backend, x));
}

std::vector<TensorInfo> input_layout(const QuantizedLayer& layer) {
  if (!layer.encoding.has_input_scale()) return {};
  const Scheme& scheme = *layer.encoding.inputs;
  if (scheme.dynamic) {
    const char* suffix = layer.format().reciprocal_scales ? "input_scale" : "input_global_scale";
    return {{layer.name(suffix), DType::kF32, {1}}};
  }
  std::vector<TensorInfo> tensors = {{layer.name("input_scale"), layer.dtype, {1}}};
  if (!scheme.grid.symmetric) tensors.push_back({layer.name("input_zero_point"), DType::kI8, {1}});
  return tensors;
}

void store_inputs(const QuantizedLayer& layer, const InputQuantizer& quantizer,
                  const TensorSink& sink) {
  for (const TensorInfo& info : input_layout(layer)) {
    const Tensor tensor(info.dtype, info.shape);
    if (info.dtype == DType::kI8) {
      *tensor.row<int8_t>(0) = static_cast<int8_t>(quantizer.stored.zero);
    } else {
      store_float(info.dtype, tensor.row(0), 0, quantizer.stored.scale);
    }
    sink(info.name, 0, tensor);
  }
}

std::optional<InputQuantizer> load_inputs(const TensorStore& store, const QuantizedLayer& layer) {
  if (!layer.encoding.inputs) return std::nullopt;
  InputQuantizer quantizer{*layer.encoding.inputs};
  for (const TensorInfo& info : input_layout(layer)) {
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
