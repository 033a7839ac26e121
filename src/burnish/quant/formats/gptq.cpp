// The layout of AutoGPTQ and GPTQModel: codes are bit-packed down each column of an [in, out]
// matrix. Version 1 stores each zero point minus one, and version 2 stores it unchanged.

#include <algorithm>

#include "base/text.h"
#include "io/unsupported.h"
#include "ops/ops.h"
#include "quant/configs/layer_overrides.h"
#include "quant/formats/layer_parts.h"
#include "quant/formats/transposed_ints.h"

namespace burnish {
namespace {

enum Index { kWords, kScales, kZeroPoints, kGroups };

// In version 1, adds `amount` to each zero point, modulo 2^bits. Version 2 needs no shift.
Tensor shifted(const QuantizedLayer& layer, Tensor zeros, int amount) {
  if (layer.encoding.format != &gptq_format(1)) return zeros;
  zeros = zeros.host();
  const int half = bit_layout(layer).offset;
  for (int8_t& zero : std::span(zeros.row<int8_t>(0), zeros.bytes().size())) {
    zero = static_cast<int8_t>(((zero + half + amount) & (2 * half - 1)) - half);
  }
  return zeros;
}

bool holds(const Scheme& scheme) {
  const int bits = scheme.grid.bits;
  return !scheme.grid.floating && (bits == 2 || bits == 3 || bits == 4 || bits == 8);
}

// Loaders want a g_idx even if it is in the trivial order, but the oldest checkpoints have none.
void measure(const TensorStore& store, QuantizedLayer& layer) {
  const Shape& words = require_axes(store, layer.name("qweight"), 2);
  layer.rows = words[1];
  layer.columns = words[0] * 32 / bit_layout(layer).bits;
  layer.dtype = require_weight_type(store, layer.name("scales"));
  layer.scattered = scatters_columns(store, layer, layer.name("g_idx"));
  layer.lists_groups = layer.scattered;
}

std::vector<LayerTensor> layout(const QuantizedLayer& layer) {
  const int64_t words = bit_layout(layer).length(layer.columns, DType::kI32);
  std::vector<LayerTensor> tensors = transposed_layout(layer, {words, layer.rows});
  if (layer.lists_groups) tensors.push_back({{layer.name("g_idx"), DType::kI32, {layer.columns}}});
  return tensors;
}

std::vector<Tensor> store(Backend& backend, const QuantizedLayer& layer,
                          const QuantizedWeight& weight) {
  const QuantParams& params = weight.params;
  Tensor groups = params.column_groups;
  if (!groups.defined()) {
    groups = Tensor(DType::kI32, {layer.columns});
    for (int64_t i = 0; i < layer.columns; ++i) {
      groups.row<int32_t>(0)[i] = static_cast<int32_t>(i / params.group_shape.columns);
    }
  }
  const BitLayout fields = bit_layout(layer);
  const Tensor zeros = shifted(layer, transposed_zero_points(backend, params), -1);
  return {ops::transpose(backend, ops::pack(backend, weight, fields, DType::kI32)),
          transposed_scales(backend, layer, params), ops::pack(backend, zeros, fields, DType::kI32),
          groups};
}

Weight load(Backend& backend, const QuantizedLayer& layer, const std::vector<Tensor>& tensors) {
  const BitLayout fields = bit_layout(layer);
  const Tensor zeros =
      shifted(layer, ops::unpack(backend, tensors[kZeroPoints], fields, layer.rows), 1);
  QuantParams params = params_from_transposed(backend, layer, tensors[kScales], zeros);
  if (layer.scattered) params.column_groups = tensors[kGroups];
  return PackedWeight{ops::transpose(backend, tensors[kWords]), fields, layer.columns, params};
}

// GPTQ stores zero points even for a symmetric scheme, and `load` checks them. It needs only one
// row of packed words to do so.
void verify(Backend& backend, const TensorStore& store, const QuantizedLayer& layer) {
  if (!layer.scheme().grid.symmetric) return;
  std::vector<Tensor> tensors;
  for (LayerTensor& tensor : layout(layer)) {
    if (tensor.holds == TensorRole::kCodes) tensor.shape[0] = 1;
    tensors.push_back(store.fetch_raw(backend, tensor.name, 0, tensor.shape));
  }
  load(backend, layer, tensors);
}

constexpr Format named(std::string_view name) {
  Format format{name, ".qweight", holds, measure, layout, store, load};
  format.verify = verify;
  return format;
}

constexpr Format kVersion1 = named("GPTQ");
constexpr Format kVersion2 = named("GPTQ v2");

const Format& read_version(const Json& section) {
  const Json version = section["checkpoint_format"].or_else(section["format"]).or_else("gptq");
  const std::string name = lower_case(version.string());
  if (name != "gptq" && name != "gptq_v2") reject_unsupported(version, "gptq and gptq_v2");
  if (section["is_marlin_format"].equals(true))
    reject_unsupported(section["is_marlin_format"], "gptq and gptq_v2");
  if (!section["pack_dtype"].or_else("int32").string().ends_with("int32"))
    reject_unsupported(section["pack_dtype"], "only int32");
  return name == "gptq" ? kVersion1 : kVersion2;
}

// `own` holds the settings that some layers override, and `section` the model-wide ones.
Encoding read_encoding(const Json& section, const Json& own) {
  const auto setting = [&](const char* key) { return own[key].or_else(section[key]); };
  const Scheme scheme =
      read_int_scheme(static_cast<int>(setting("bits").integer(1, 64)), setting("group_size"),
                      setting("sym").or_else(true).boolean());
  if (!holds(scheme)) reject_unsupported(setting("bits"), "2, 3, 4 or 8 bits");
  return {scheme, {}, &read_version(section)};
}

// Reads GPTQModel's `dynamic` overrides. A key "-:<regex>" leaves layers unquantized, and a key
// "+:<regex>" or "<regex>" changes their settings.
LayerOverrides read_overrides(const Json& section) {
  LayerOverrides overrides;
  for (const auto& [key, entry] : section["dynamic"].members()) {
    const bool dense = key.starts_with("-:");
    overrides.add_pattern(dense || key.starts_with("+:") ? key.substr(2) : key,
                          dense ? std::nullopt : std::optional(read_encoding(section, entry)));
  }
  return overrides;
}

QuantizationConfig read(const Json& section) {
  const Encoding usual = read_encoding(section, Json());
  auto config = QuantizationConfig::uniform(usual);
  config.needs_group_tables = section["desc_act"].or_else(false).boolean();
  if (section["dynamic"].is_empty()) return config;
  const auto overrides = std::make_shared<const LayerOverrides>(read_overrides(section));
  config.layer_encoding = [=](const TensorStore& store, const std::string& module) {
    return overrides->find(store, module).value_or(usual);
  };
  config.excludes = [=](const std::string& module) {
    return !overrides->quantizes(module).value_or(true);
  };
  return config;
}

// More runtimes read version 1, but it cannot store the lowest zero point, so asymmetric schemes
// use version 2.
QuantizedLayer adopt(QuantizedLayer layer) {
  const Format& format = layer.scheme().grid.symmetric ? kVersion1 : kVersion2;
  layer.lists_groups = true;
  return adopt_ints(std::move(layer), format);
}

Json write(const QuantizedModel& model) {
  const Scheme scheme = common_scheme(model);
  Json::Members left_dense;
  for (const std::string& module : model.dense_modules) {
    if (module == "lm_head") continue;
    left_dense.emplace_back("-:" + Selector::escape(module) + "$", Json::object({}));
  }
  const Json section =
      Json::object({{"quant_method", "gptq"},
                    {"checkpoint_format", scheme.grid.symmetric ? "gptq" : "gptq_v2"},
                    {"bits", scheme.grid.bits},
                    {"group_size", stated_group_size(scheme)},
                    {"sym", scheme.grid.symmetric},
                    {"desc_act", std::ranges::any_of(model.layers, &QuantizedLayer::scattered)},
                    {"lm_head", !model.head.empty()}});
  return left_dense.empty() ? section : section.with("dynamic", Json::object(left_dense));
}

}  // namespace

const Format& gptq_format(int version) { return version == 1 ? kVersion1 : kVersion2; }

constexpr Dialect kGptqDialect{"gptq", "quantize_config.json", "bits", read, adopt, write};

}  // namespace burnish
