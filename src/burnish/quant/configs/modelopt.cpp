// Reads NVIDIA ModelOpt checkpoints. Their NVFP4 is in quant/formats/microscaled.cpp, and the other
// algorithms have the tensors of compressed-tensors. MIXED_PRECISION chooses an algorithm for each
// layer.

#include "base/text.h"
#include "io/row_readers.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"
#include "quant/configs/layer_overrides.h"
#include "quant/configs/scale_spellings.h"
#include "quant/formats/layer_parts.h"

namespace burnish {
namespace {

// `entry` is the whole section, or one of its `quantized_layers`.
Encoding read_algorithm(const Json& entry, const Json& section) {
  const std::string algorithm = lower_case(entry["quant_algo"].string());
  const Json group_size = entry["group_size"].or_else(section["group_size"]);
  if (!entry["weight_scale_encoding"].is_null())
    reject_unsupported(entry["weight_scale_encoding"], "only plain scales");
  if (algorithm == "nvfp4" || algorithm == "w4a16_nvfp4") {
    if (!group_size.or_else(16).equals(16)) reject_unsupported(group_size, "groups of 16");
    Encoding encoding = find_preset(algorithm == "nvfp4" ? "NVFP4" : "NVFP4A16");
    encoding.format = &kModelOptNvfp4Format;
    return encoding;
  }
  if (algorithm == "fp8" || algorithm == "mxfp8") return find_preset(algorithm);
  if (algorithm == "fp8_per_channel_per_token") return find_preset("FP8_DYNAMIC");
  if (algorithm == "w8a16_fp8") return {find_preset("FP8").weights, {}, &kNaiveQuantizedFormat};
  if (algorithm == "fp8_pb_wo" || algorithm == "fp8_block_scales") {
    Encoding encoding = find_preset("FP8_BLOCK");
    const int64_t size = entry["group_size"].or_else(128).integer(1, 1 << 24);
    encoding.weights.block_rows = encoding.weights.group_size = encoding.inputs->group_size = size;
    return encoding;
  }
  if (algorithm == "int8_pb_wo")
    return {{{8}, Strategy::kGroup, group_size.integer(1, 1 << 24)}, {}, &kNaiveQuantizedFormat};
  reject_unsupported(entry["quant_algo"],
                     "FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, W8A16_FP8, MXFP8, NVFP4, "
                     "W4A16_NVFP4, INT8_PB_WO, and MIXED_PRECISION of those");
}

// A layer may be listed under its own name, under the name of the layer that vLLM fuses it into, or
// under a parent module, as experts usually are.
std::optional<Encoding> find_listed(const std::map<std::string, Encoding>& listed,
                                    const std::string& module) {
  std::string name = without_model_prefixes(module);
  if (listed.contains(name)) return listed.at(name);
  const std::string parent = name.substr(0, name.rfind('.') + 1);
  const std::string leaf = name.substr(parent.size());
  if (leaf == "q_proj" || leaf == "k_proj" || leaf == "v_proj") name = parent + "qkv_proj";
  if (leaf == "gate_proj" || leaf == "up_proj") name = parent + "gate_up_proj";
  while (!listed.contains(name)) {
    const size_t dot = name.rfind('.');
    if (dot == std::string::npos) return std::nullopt;
    name.resize(dot);
  }
  return listed.at(name);
}

QuantizationConfig read_mixed(const Json& section) {
  const Json layers = section["quantized_layers"];
  if (layers.is_empty()) layers.reject("the algorithm of each quantized layer");
  auto listed = std::make_shared<std::map<std::string, Encoding>>();
  for (const auto& [name, entry] : layers.members())
    (*listed)[without_model_prefixes(name)] = read_algorithm(entry, section);
  return {.layer_encoding = [listed](const TensorStore& /*store*/, const std::string& module) {
    return find_listed(*listed, module);
  }};
}

bool has_fp8_cache(const Json& section) {
  const Json cache = section["kv_cache_quant_algo"].or_else(section["kv_cache_scheme"]);
  if (cache.is_null()) return false;
  const bool fp8 = cache.is_object() ? cache["type"].equals("float") && cache["num_bits"].equals(8)
                                     : lower_case(cache.string()) == "fp8";
  if (!fp8) reject_unsupported(cache, "only an FP8 KV cache");
  return true;
}

// An export that simply casts its KV cache to FP8 stores no scales for it, and vLLM then uses 1.
void add_unit_cache_scales(Checkpoint& checkpoint) {
  const Checkpoint::Reader one = reading_by_rows(
      sizeof(float),
      [](const TensorStore& /*store*/, int64_t /*first*/, std::span<std::byte> bytes) {
        std::ranges::copy(scalar(1).bytes(), bytes.begin());
      });
  Checkpoint::Rearrangement changes;
  for (const TensorInfo& tensor : checkpoint.tensors()) {
    const std::string& name = tensor.name;
    if (name.ends_with(".k_scale") || name.ends_with(".v_scale")) return;
    if (!name.ends_with(".self_attn.o_proj.weight") || name.find("vis") != std::string::npos)
      continue;
    const std::string attention = name.substr(0, name.rfind("o_proj"));
    for (const char* leaf : {"k_scale", "v_scale"})
      changes.views.push_back({{attention + leaf, DType::kF32, {1}}, name, one});
  }
  checkpoint.rearrange(changes);
}

QuantizationConfig read(const Json& file) {
  const Json section = file["quantization"].or_else(file);
  QuantizationConfig config;  // With no algorithm, only the KV cache is quantized.
  const bool has_cache = has_fp8_cache(section);
  if (lower_case(section["quant_algo"].or_else("").string()) == "mixed_precision") {
    config = read_mixed(section);
  } else if (!section["quant_algo"].is_null() || !has_cache) {
    const Encoding encoding = read_algorithm(section, section);
    config = QuantizationConfig::uniform(encoding,
                                         section["exclude_modules"].or_else(section["ignore"]));
    config.layer_encoding = [encoding](const TensorStore& /*store*/,
                                       const std::string& /*module*/) { return encoding; };
  }
  if (has_cache) config.attention = {.grid = kFp8};
  config.normalize = [has_cache, encodings = config.layer_encoding](Checkpoint& checkpoint) {
    if (encodings) normalize_scales(checkpoint, encodings);
    if (has_cache) add_unit_cache_scales(checkpoint);
  };
  return config;
}

}  // namespace

constexpr Dialect kModelOptDialect{"modelopt", "hf_quant_config.json", "quantization", read};

}  // namespace burnish
