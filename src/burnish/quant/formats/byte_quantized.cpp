// compressed-tensors' `int-quantized`, `float-quantized` and `naive-quantized`. All three store one
// code per byte, and differ only in the kernels that a runtime selects for them.
// DeepSeek's FP8, which Burnish only reads, has another name for the scales and no `g_idx`.

#include "base/error.h"
#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kCodes, kScales, kZeroPoints };

bool holds_ints(const Scheme& scheme) { return !scheme.grid.floating; }
bool holds_floats(const Scheme& scheme) { return scheme.grid == kFp8; }
bool holds_either(const Scheme& scheme) { return holds_ints(scheme) || holds_floats(scheme); }

DType code_type(const QuantizedLayer& layer) {
  return layer.scheme().grid.floating ? DType::kF8E4M3 : DType::kI8;
}

std::string_view scale_suffix(const QuantizedLayer& layer) {
  return layer.format().marker.substr(1);
}

void measure_without_g_idx(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& shape = require_axes(store, layer.name("weight"), 2);
  layer.rows = shape[0];
  layer.columns = shape[1];
  layer.dtype = require_weight_type(store, layer.name(scale_suffix(layer)));
}

void measure(const TensorStore& store, QuantizedLayer& layer) {
  measure_without_g_idx(store, layer);
  layer.scattered = scatters_columns(store, layer, layer.name("weight_g_idx"));
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  std::vector<LayerTensor> tensors = {
      {{layer.name("weight"), code_type(layer), {layer.rows, layer.columns}},
       TensorRole::kCodes,
       true},
      per_group(layer, TensorRole::kScales, scale_suffix(layer), layer.dtype)};
  if (!layer.scheme().grid.symmetric) {
    tensors.push_back(per_group(layer, TensorRole::kZeroPoints, "weight_zero_point", DType::kI8));
  }
  if (layer.scattered)
    tensors.push_back({{layer.name("weight_g_idx"), DType::kI32, {layer.columns}}});
  return tensors;
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  BURNISH_ASSERT(!layer.scattered);
  std::vector<Tensor> tensors = {ops::pack(backend, weight, kWholeBytes, code_type(layer)),
                                 weight.params.scales};
  if (!layer.scheme().grid.symmetric) tensors.push_back(weight.params.zero_points);
  return tensors;
}

Weight load(Backend& /*backend*/, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  QuantParams params = params_from(layer, tensors[kScales],
                                   layer.scheme().grid.symmetric ? Tensor() : tensors[kZeroPoints]);
  if (layer.scattered) params.column_groups = tensors.back();
  return PackedWeight{tensors[kCodes], kWholeBytes, layer.columns, params};
}

constexpr Format named(std::string_view name, bool (*holds)(const Scheme&)) {
  return {name, ".weight_scale", holds, measure, layout, store, load};
}

}  // namespace

constexpr Format kIntQuantizedFormat = named("int-quantized", holds_ints);
constexpr Format kFloatQuantizedFormat = named("float-quantized", holds_floats);
constexpr Format kNaiveQuantizedFormat = named("naive-quantized", holds_either);
constexpr Format kDeepSeekFp8Format{"DeepSeek FP8",
                                    ".weight_scale_inv",
                                    holds_floats,
                                    measure_without_g_idx,
                                    layout,
                                    nullptr,
                                    load};

}  // namespace burnish
