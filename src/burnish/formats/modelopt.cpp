// NVIDIA ModelOpt. Its NVFP4 has compressed-tensors' bytes under other names, with global scales
// that multiply. Its FP8 has the same names too.

#include "base/text.h"
#include "formats/dialect.h"
#include "formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kCodes, kScales, kGlobalScale };

bool holds(const Scheme& scheme) { return nvfp4_format().holds(scheme); }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& shape = require_axes(store, layer.name("weight"), 2);
  layer.rows = shape[0];
  layer.columns = 2 * shape[1];
  layer.dtype = DType::kBF16;
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  return {
      {{layer.name("weight"), DType::kU8, {layer.rows, layer.columns / 2}}, Holds::kCodes, true},
      per_part(layer, Holds::kScales, "weight_scale", DType::kF8E4M3),
      {{layer.name("weight_scale_2"), DType::kF32, {}}, Holds::kGlobalScale}};
}

Weight load(Backend& /*backend*/, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  Placements placements = placements_from(layer, tensors[kScales]);
  placements.global_scale =
      1 / positive_scalar(tensors[kGlobalScale], layer.name("weight_scale_2"));
  return PackedWeight{tensors[kCodes], {4}, layer.columns, placements};
}

constexpr Format kFormat{"ModelOpt NVFP4", ".weight_scale", holds, measure,
                         layout,           nullptr,         load,  /*reciprocal_scales=*/true};

QuantizationConfig read(const Json& file) {
  const Json section = file["quantization"].or_else(file);
  const std::string algorithm = lower_case(section["quant_algo"].string());
  if (algorithm != "nvfp4" && algorithm != "fp8") section["quant_algo"].reject("NVFP4 or FP8");
  Encoding encoding = find_preset(algorithm);
  if (algorithm == "nvfp4") encoding.format = &kFormat;
  QuantizationConfig config =
      QuantizationConfig::uniform(encoding, section["exclude_modules"].or_else(section["ignore"]));
  if (!section["kv_cache_quant_algo"].or_else(section["kv_cache_scheme"]).is_null()) {
    config.attention = {.grid = {.floating = true}};
  }
  return config;
}

}  // namespace

const Dialect& modelopt_dialect() {
  static constexpr Dialect kDialect{"modelopt", "hf_quant_config.json", "quantization", read};
  return kDialect;
}

}  // namespace burnish
