// compressed-tensors' NVFP4 and MX formats: low-bit floats packed into bytes, with a one-byte scale
// for each group. NVFP4 also has one global scale.
//
// ModelOpt's NVFP4, which Burnish only reads, has the same bytes under other tensor names. Its
// global scales multiply instead of dividing.

#include "ops/ops.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kCodes, kScales, kGlobalScale };

template <int Bits, Scaling Kind>
bool holds(const Scheme& scheme) {
  return scheme ==
         Scheme{{Bits, true, true, Kind}, Strategy::kGroup, Kind == Scaling::kNested ? 16 : 32};
}

bool is_modelopt(const QuantizedLayer& layer) { return layer.format().reciprocal_scales; }

TensorInfo global_scale_of(const QuantizedLayer& layer) {
  if (is_modelopt(layer)) return {layer.name("weight_scale_2"), DType::kF32, {}};
  return {layer.name("weight_global_scale"), DType::kF32, {1}};
}

// FP8 is a safetensors dtype, so its codes need no packing.
TensorInfo codes_of(const QuantizedLayer& layer) {
  const Shape shape = {layer.rows, bit_layout(layer).length(layer.columns, DType::kU8)};
  if (bit_layout(layer).bits == 8) return {layer.name("weight"), DType::kF8E4M3, shape};
  return {layer.name(is_modelopt(layer) ? "weight" : "weight_packed"), DType::kU8, shape};
}

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& shape = require_axes(store, codes_of(layer).name, 2);
  layer.rows = shape[0];
  layer.columns = shape[1] * 8 / bit_layout(layer).bits;
  layer.dtype = DType::kBF16;
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  std::vector<LayerTensor> tensors = {
      {codes_of(layer), TensorRole::kCodes, true},
      per_group(layer, TensorRole::kScales, "weight_scale",
                ScaleFormat(layer.scheme().grid).scale_type(layer.dtype))};
  if (layer.scheme().has_global_scale())
    tensors.push_back({global_scale_of(layer), TensorRole::kGlobalScale});
  return tensors;
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  std::vector<Tensor> tensors = {
      ops::pack(backend, weight, bit_layout(layer), codes_of(layer).dtype), weight.params.scales};
  if (layer.scheme().has_global_scale()) tensors.push_back(scalar(weight.params.global_scale));
  return tensors;
}

Weight load(Backend& /*backend*/, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  QuantParams params = params_from(layer, tensors[kScales]);
  if (layer.scheme().has_global_scale()) {
    const float scale = positive_scalar(tensors[kGlobalScale], global_scale_of(layer).name);
    params.global_scale = is_modelopt(layer) ? 1 / scale : scale;
  }
  return PackedWeight{tensors[kCodes], bit_layout(layer), layer.columns, params};
}

template <int Bits, Scaling Kind>
constexpr Format named(std::string_view name) {
  return {name, ".weight_scale", holds<Bits, Kind>, measure, layout, store, load};
}

}  // namespace

constexpr Format kNvfp4Format = named<4, Scaling::kNested>("nvfp4-pack-quantized");
constexpr Format kMxfp4Format = named<4, Scaling::kPowerOfTwo>("mxfp4-pack-quantized");
constexpr Format kMxfp6Format = named<6, Scaling::kPowerOfTwo>("mxfp6-pack-quantized");
constexpr Format kMxfp8Format = named<8, Scaling::kPowerOfTwo>("mxfp8-quantized");
constexpr Format kModelOptNvfp4Format{"ModelOpt NVFP4",
                                      kNvfp4Format.marker,
                                      kNvfp4Format.holds,
                                      measure,
                                      layout,
                                      nullptr,
                                      load,
                                      /*reciprocal_scales=*/true};

}  // namespace burnish
