// Reads Intel AutoRound checkpoints. Integer weights have the GPTQ or the AWQ layout, as
// `packing_format` says, and float weights have the compressed-tensors layout. `extra_config`
// overrides the settings of single layers.

#include <algorithm>
#include <sstream>

#include "base/text.h"
#include "io/unsupported.h"
#include "quant/configs/layer_overrides.h"
#include "quant/configs/scale_spellings.h"
#include "quant/formats/transposed_ints.h"

namespace burnish {
namespace {

// The settings of one layer. A key that the layer does not override has the model-wide value.
struct Settings {
  Json operator[](const std::string& key) const { return own[key].or_else(model[key]); }

  Json model;
  Json own;
};

bool is_among(const Json& entry, std::initializer_list<const char*> names) {
  return std::ranges::any_of(names, [&](const char* name) { return entry.equals(name); });
}

const Format& integer_format(const Json& section) {
  // Older releases kept the packing in `backend`, which now names a kernel.
  const Json entry = section["packing_format"].or_else(section["backend"]).or_else("auto");
  const std::string packing = lower_case(entry.string());
  const auto mentions = [&](const char* word) { return packing.find(word) != std::string::npos; };
  if (mentions("awq")) return kAwqFormat;
  if (mentions("gptqmodel") || is_among(entry, {"auto_round", "auto_round:exllamav2"}))
    return gptq_format(2);
  if (mentions("gptq") || packing == "auto" || packing == "marlin") return gptq_format(1);
  reject_unsupported(entry, "integers that are packed for auto_round, GPTQ or AWQ");
}

Encoding read_integers(const Settings& settings, int bits) {
  const Format& format = integer_format(settings.model);
  if (settings["group_size"].equals(0))
    reject_unsupported(settings["group_size"],
                       "a positive group size, or -1 for one scale per channel");
  const Scheme scheme =
      read_int_scheme(bits, settings["group_size"], settings["sym"].or_else(true).boolean());
  if (!format.holds(scheme))
    reject_unsupported(settings["bits"], "2, 3, 4 or 8 bits, and only 4 in AWQ's packing");
  return {scheme, {}, &format};
}

// A group size of 0 means one scale per tensor, and -1 means one per output channel or token.
Scheme read_fp8(const Json& size) {
  if (size.is_array()) return Scheme::in_blocks(kFp8, size);
  const int64_t columns = size.integer(-1, 1 << 24);
  if (columns > 0) return {kFp8, Strategy::kGroup, columns};
  return {kFp8, columns == 0 ? Strategy::kTensor : Strategy::kRow};
}

// `prefix` is "act_" for the activations, and empty for the weights.
Scheme read_floats(const Settings& settings, const std::string& prefix) {
  const Json type = settings[prefix + "data_type"].or_else(settings["data_type"]);
  const Json bits = settings[prefix + "bits"];
  const Json size = settings[prefix + "group_size"].or_else(settings["group_size"]);
  if (is_among(type, {"fp", "fp8", "fp8_sym", "block_fp8_sym"}) && bits.equals(8))
    return read_fp8(size);
  const char* preset = nullptr;
  if (is_among(type, {"mx_fp", "mx_fp_rceil", "mx_fp4", "mx_fp4_rceil", "mx_fp4e2m1", "mx_fp8",
                      "mx_fp8e4m3"})) {
    if (bits.equals(4)) preset = "MXFP4";
    if (bits.equals(8)) preset = "MXFP8";
  } else if (is_among(type, {"nv_fp", "nv_fp4", "nv_fp4_with_static_gs"}) && bits.equals(4)) {
    preset = "NVFP4";
  }
  if (preset == nullptr)
    reject_unsupported(
        type, "integer weights, and FP8, MXFP4, MXFP8 and NVFP4 at their standard bit widths");
  const Scheme scheme = find_preset(preset).weights;
  if (!size.equals(scheme.group_size)) reject_unsupported(size, scheme.granularity());
  return scheme;
}

// Returns nothing for a layer that stays unquantized.
std::optional<Encoding> read_encoding(const Settings& settings) {
  const auto bits = static_cast<int>(settings["bits"].integer(1, 64));
  if (bits >= 16) return std::nullopt;
  const bool quantizes_inputs = settings["act_bits"].or_else(16).integer(1, 64) < 16;
  if (is_among(settings["data_type"].or_else("int"), {"int", "int_sym", "int_asym"})) {
    if (quantizes_inputs) reject_unsupported(settings["act_bits"], "only 16 with integer weights");
    return read_integers(settings, bits);
  }
  Encoding encoding{read_floats(settings, "")};
  if (quantizes_inputs) {
    Scheme& inputs = encoding.inputs.emplace(read_floats(settings, "act_"));
    inputs.dynamic = settings["act_dynamic"].or_else(true).boolean();
    if (inputs.strategy == Strategy::kBlock)
      inputs = {kFp8, Strategy::kGroup, inputs.group_size, 0, inputs.dynamic};
    if (!inputs.dynamic && inputs.strategy != Strategy::kTensor)
      reject_unsupported(settings["act_dynamic"], "static activation scales only per tensor");
  }
  if (encoding.weights.strategy == Strategy::kGroup && encoding.weights.grid == kFp8)
    reject_unsupported(settings["group_size"],
                       "FP8 weights only per tensor, per channel or per block");
  encoding.format = default_format(encoding.weights, quantizes_inputs);
  return encoding;
}

LayerOverrides read_overrides(const Json& section) {
  LayerOverrides overrides;
  for (const auto& [key, entry] : section["extra_config"].or_else(Json::object({})).members()) {
    const std::optional<Encoding> encoding = read_encoding({section, entry});
    // As in vLLM, a key with any of these characters is a regex that may match anywhere in a name.
    if (key.find_first_of("*+?^$()[]{}|\\") == std::string::npos) {
      overrides.add_name(key, encoding);
      continue;
    }
    try {
      overrides.add_pattern(key.starts_with(".*") ? key : fmt::format(".*?(?:{})", key), encoding);
    } catch (const InputError&) {
      overrides.add_name(key, encoding);  // In the runtimes, a malformed regex matches nothing.
    }
  }
  return overrides;
}

// Returns the name prefixes of the quantized layers. If there are none, any layer may be quantized.
std::vector<std::string> read_blocks(const Json& entry) {
  std::vector<std::string> blocks;
  for (const Json& item : entry.is_array() ? entry.items() : std::vector{entry.or_else("")}) {
    for (const std::string& names : item.is_array() ? item.strings() : std::vector{item.string()}) {
      std::istringstream list(names);
      for (std::string name; std::getline(list >> std::ws, name, ',');)
        blocks.push_back(without_model_prefixes(name));
    }
  }
  return blocks;
}

QuantizationConfig read(const Json& section) {
  for (const char* key : {"rotation_config", "spinquant_config", "static_attention_dtype"}) {
    if (!section[key].is_empty())
      reject_unsupported(section[key], "only models without this entry");
  }
  const std::optional<Encoding> default_encoding = read_encoding({section, Json()});
  const auto overrides = std::make_shared<const LayerOverrides>(read_overrides(section));
  QuantizationConfig config =
      default_encoding ? QuantizationConfig::uniform(*default_encoding) : QuantizationConfig();
  config.layer_encoding = [=](const TensorStore& store, const std::string& module) {
    const std::optional<Encoding> own = overrides->find(store, module);
    return own ? own : default_encoding;
  };
  config.normalize = [encoding_of = config.layer_encoding](Checkpoint& checkpoint) {
    normalize_scales(checkpoint, encoding_of);
  };
  const std::vector<std::string> blocks =
      read_blocks(section["block_name_to_quantize"].or_else(section["to_quant_block_names"]));
  config.excludes = [=](const std::string& module) {
    const std::string bare = without_model_prefixes(module);
    const auto holds_it = [&](const std::string& block) { return bare.starts_with(block); };
    return !overrides->quantizes(module).value_or(blocks.empty() ||
                                                  std::ranges::any_of(blocks, holds_it));
  };
  if (const Json cache = section["static_kv_dtype"]; !cache.is_null()) {
    if (!is_among(cache, {"fp8", "float8_e4m3fn", "torch.float8_e4m3fn"}))
      reject_unsupported(cache, "only an FP8 KV cache");
    config.attention = {.grid = kFp8};
  }
  return config;
}

}  // namespace

constexpr Dialect kAutoRoundDialect{.method = "auto-round", .read = read};

}  // namespace burnish
