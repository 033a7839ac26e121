// `quant_method: fp8`. With a block size it is DeepSeek's layout, whose scales multiply despite
// their name. Without one it has the tensors of compressed-tensors' FP8.

#include "formats/dialect.h"
#include "formats/layer_parts.h"

namespace burnish {
namespace {

enum Index { kCodes, kScales };

bool holds(const Scheme& scheme) { return float_quantized_format().holds(scheme); }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& shape = require_axes(store, layer.name("weight"), 2);
  layer.rows = shape[0];
  layer.columns = shape[1];
  layer.dtype = require_weight_type(store, layer.name("weight_scale_inv"));
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  return {
      {{layer.name("weight"), DType::kF8E4M3, {layer.rows, layer.columns}}, Holds::kCodes, true},
      per_part(layer, Holds::kScales, "weight_scale_inv", layer.dtype)};
}

Weight load(Backend& /*backend*/, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  return PackedWeight{tensors[kCodes], kWholeBytes, layer.columns,
                      placements_from(layer, tensors[kScales])};
}

constexpr Format kFormat{
    "DeepSeek FP8", ".weight_scale_inv", holds, measure, layout, nullptr, load};

QuantizationConfig read(const Json& section) {
  const Json inputs = section["activation_scheme"].or_else("dynamic");
  if (inputs.string() != "dynamic" && inputs.string() != "static")
    inputs.reject("dynamic or static");
  Encoding encoding = find_preset("FP8");
  if (inputs.string() == "dynamic") encoding.inputs = find_preset("FP8_DYNAMIC").inputs;

  if (const Json block = section["weight_block_size"]; !block.is_null()) {
    const std::vector<int64_t> sizes = block.integers(1, 1 << 24);
    if (sizes.size() != 2) block.reject("[rows, columns]");
    if (inputs.string() != "dynamic") inputs.reject("\"dynamic\" with blocks");
    const Grid grid = encoding.weights.grid;
    encoding = {{grid, Strategy::kBlock, sizes[1], sizes[0]},
                Scheme{.grid = grid, .group_size = sizes[1], .dynamic = true},
                &kFormat};
  }
  return QuantizationConfig::uniform(
      encoding, section["ignored_layers"].or_else(section["modules_to_not_convert"]));
}

}  // namespace

const Dialect& fp8_dialect() {
  static constexpr Dialect kDialect{.method = "fp8", .read = read};
  return kDialect;
}

}  // namespace burnish
