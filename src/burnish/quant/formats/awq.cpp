// AutoAWQ's GEMM layout: 4-bit codes stored as [in, out], with eight output channels in each 32-bit
// word, in a shuffled order.

#include <array>

#include "base/error.h"
#include "base/text.h"
#include "io/unsupported.h"
#include "ops/ops.h"
#include "quant/formats/layer_parts.h"
#include "quant/formats/transposed_ints.h"

namespace burnish {
namespace {

enum Index { kWords, kScales, kZeroPoints };

constexpr BitLayout kFields = BitLayout::offset_binary(4);
// The first table says which of eight output channels each field of a word holds. The second table
// is its inverse.
using Order = std::array<int32_t, 8>;
constexpr Order kOutputOfField = {0, 2, 4, 6, 1, 3, 5, 7};
constexpr Order kFieldOfOutput = {0, 4, 1, 5, 2, 6, 3, 7};

Tensor shuffle_rows(Backend& backend, const Tensor& x, const Order& order) {
  std::vector<int32_t> rows(x.rows());
  for (int32_t i = 0; i < x.rows(); ++i) rows[i] = i - i % 8 + order[i % 8];
  return ops::gather_rows(backend, x, rows);
}

// These two convert between AWQ's packed words and unpacked codes of shape [out, n].
Tensor to_words(Backend& backend, const Tensor& codes) {
  return ops::pack(backend, ops::transpose(backend, shuffle_rows(backend, codes, kOutputOfField)),
                   kFields, DType::kI32);
}

Tensor to_codes(Backend& backend, const Tensor& words) {
  const Tensor fields =
      ops::transpose(backend, ops::unpack(backend, words, kFields, 8 * words.columns()));
  return shuffle_rows(backend, fields, kFieldOfOutput);
}

bool holds(const Scheme& scheme) { return !scheme.grid.floating && scheme.grid.bits == 4; }

void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& words = require_axes(store, layer.name("qweight"), 2);
  layer.rows = 8 * words[1];
  layer.columns = words[0];
  layer.dtype = require_weight_type(store, layer.name("scales"));
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  return transposed_layout(layer, {layer.columns, layer.rows / 8});
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  const Tensor zeros = ops::transpose(backend, transposed_zero_points(backend, weight.params));
  return {to_words(backend, ops::pack(backend, weight, kWholeBytes, DType::kI8)),
          transposed_scales(backend, layer, weight.params), to_words(backend, zeros)};
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  const Tensor zeros = ops::transpose(backend, to_codes(backend, tensors[kZeroPoints]));
  return PackedWeight{ops::pack(backend, to_codes(backend, tensors[kWords]), kFields, DType::kI32),
                      kFields, layer.columns,
                      params_from_transposed(backend, layer, tensors[kScales], zeros)};
}

QuantizationConfig read(const Json& section) {
  const Json layout_name = section["version"].or_else(section["format"]).or_else("gemm");
  if (lower_case(layout_name.string()) != "gemm") reject_unsupported(layout_name, "only \"gemm\"");
  const Json bits = section["bits"].or_else(section["w_bit"]);
  if (bits.integer(1, 64) != 4) reject_unsupported(bits, "only 4 bits");
  const Json group_size = section["group_size"].or_else(section["q_group_size"]).or_else(128);
  return QuantizationConfig::uniform({read_int_scheme(4, group_size, false), {}, &kAwqFormat},
                                     section["modules_to_not_convert"]);
}

QuantizedLayer adopt(QuantizedLayer layer) {
  if (layer.scattered)
    throw InputError("it uses activation ordering (g_idx), which AWQ does not support");
  layer = adopt_ints(std::move(layer), kAwqFormat);
  layer.encoding.weights.grid.symmetric = false;
  return layer;
}

Json write(const QuantizedModel& model) {
  if (!model.head.empty())
    throw InputError("{}: AWQ's loaders need the LM head dense, but it is quantized", model.head);
  // Loaders match each entry of `modules_to_not_convert` as a substring of a module's name.
  for (const std::string& dense : model.dense_modules) {
    for (const QuantizedLayer& layer : model.layers) {
      if (layer.module.find(dense) == std::string::npos) continue;
      throw InputError(
          "an AWQ config matches names by substring, so it cannot leave {} dense without also "
          "excluding {}",
          dense, layer.module);
    }
  }
  return Json::object({{"quant_method", "awq"},
                       {"version", "gemm"},
                       {"bits", 4},
                       {"group_size", stated_group_size(common_scheme(model))},
                       {"zero_point", true},
                       {"modules_to_not_convert", Json::array_of(model.dense_modules)}});
}

}  // namespace

constexpr Format kAwqFormat{"AWQ", ".qweight", holds, measure, layout, store, load};

constexpr Dialect kAwqDialect{"awq", "quant_config.json", "w_bit", read, adopt, write};

}  // namespace burnish
