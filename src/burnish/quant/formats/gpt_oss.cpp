// Reads `quant_method: mxfp4` as gpt-oss is published: one projection of all a block's experts is a
// byte tensor of shape [experts, out, groups, 16]. Its dense form is [experts, in, out].

#include "io/unsupported.h"
#include "quant/configs/dialect.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kCodes, kScales };

constexpr int64_t kGroupBytes = 16;

bool holds(const Scheme& scheme) { return kMxfp4Format.holds(scheme); }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& shape = require_axes(store, layer.module + "_blocks", 4);
  layer.stack = shape[0];
  layer.rows = shape[0] * shape[1];
  layer.columns = shape[2] * 2 * kGroupBytes;
  layer.dtype = DType::kBF16;
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  Shape scales = layer.scales_shape();
  if (layer.stack > 0) scales = {layer.stack, layer.rows / layer.stack, scales[1]};
  Shape codes = scales;
  codes.push_back(kGroupBytes);
  return {{{layer.module + "_blocks", DType::kU8, codes}, TensorRole::kCodes, true},
          {{layer.module + "_scales", DType::kU8, scales}, TensorRole::kScales, true}};
}

Weight load(Backend& /*backend*/, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  return PackedWeight{tensors[kCodes].reshape({tensors[kScales].rows(), layer.columns / 2}),
                      {4},
                      layer.columns,
                      params_from(layer, tensors[kScales])};
}

constexpr Format kFormat{"gpt-oss MXFP4", "_blocks", holds, measure, layout, nullptr, load};

// Other models use the same `quant_method` for different layouts.
void require_gpt_oss_layout(const Checkpoint& checkpoint) {
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    if (!tensor.name.ends_with("weight_scale") && tensor.dtype != DType::kF8E8M0) continue;
    throw UnsupportedFormat(
        "{} is in a layout that is unsupported by this version, which reads `quant_method: mxfp4` "
        "only in gpt-oss's layout.",
        checkpoint.place_of(tensor.name));
  }
}

QuantizationConfig read(const Json& /*section*/) {
  auto config = QuantizationConfig::uniform({find_preset("MXFP4A16").weights, {}, &kFormat});
  config.normalize = require_gpt_oss_layout;
  return config;
}

}  // namespace

constexpr Dialect kGptOssDialect{.method = "mxfp4", .read = read};

}  // namespace burnish
