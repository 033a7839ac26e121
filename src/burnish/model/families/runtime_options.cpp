#include "model/families/runtime_options.h"

#include <algorithm>

#include "model/families/parts.h"

namespace burnish {
namespace {

bool owns(const Family& family, std::string_view option) {
  return std::ranges::count(family.own_options, option) > 0;
}

void require_supported_rope(const Json& settings, const Family& family) {
  if (!settings.is_object()) return;
  if (const Json type = settings["rope_type"].or_else(settings["type"]);
      !type.is_null() && !owns(family, type.string())) {
    require_choice(type, {"default", "linear", "dynamic", "llama3", "yarn", "longrope", "su",
                          "mrope", "axial"});
  }
  // Only vLLM reads these.
  for (const char* key : {"rope_dim", "alpha", "max_trained_positions"})
    require_option(settings[key], Json());
  require_option(settings["use_fope"], false);
  for (const char* layer_type : {"full_attention", "sliding_attention"})
    require_supported_rope(settings[layer_type], family);
}

// These classes have other keys that say which blocks, if any, use `sliding_window`.
bool has_window_switch(const Json& config) {
  const std::string type = config["model_type"].or_else("").string();
  return type.starts_with("qwen") || type.starts_with("gemma") || type == "smollm3" ||
         type == "laguna" || type.starts_with("step3p");
}

}  // namespace

void require_supported_options(const Json& given, const Family& family) {
  if (!given.is_object()) return;
  Json config = given;
  for (const std::string_view key : family.own_options) config = config.without(std::string(key));
  require_option(config["is_causal"], true);
  require_option(config["use_bidirectional_attention"], false);
  require_option(config["logit_scale"], 1);
  for (const char* key : {"llama_4_scaling", "attention_chunk_size", "kv_sharing_modes"})
    require_option(config[key], Json());
  if (const Json overrides = config["per_layer_config"]; !overrides.is_empty())
    throw Unsupported("{} gives some layers a config of their own, which this version cannot run.",
                      overrides.place());
  for (const char* key : {"rope_scaling", "rope_parameters"})
    require_supported_rope(config[key], family);
  for (const char* section : {"text_config", "vision_config"})
    require_supported_options(config[section], family);
}

void require_described_attention(const Json& config, const Family& family,
                                 const DecoderSpec& spec) {
  if (owns(family, "layer_types")) return;
  const Json text = config["text_config"].or_else(config);
  const std::vector<Json> types = text["layer_types"].or_else(Json::array({})).items();
  for (size_t i = 0; i < std::min(types.size(), spec.blocks.size()); ++i) {
    if (const char* type = spec.blocks[i].sublayers[0].kind->layer_type())
      require_option(types[i], type);
  }

  const auto slides = [](const BlockSpec& block) {
    return std::ranges::any_of(block.all<AttentionSpec>(),
                               [](const AttentionSpec* each) { return each->shape.window > 0; });
  };
  if (!types.empty() || std::ranges::any_of(spec.blocks, slides) || has_window_switch(config) ||
      has_window_switch(text))
    return;
  const int64_t window = read_window(text, 0);
  if (window == 0 || window >= spec.context) return;
  throw Unsupported(
      "{} is {}, but this architecture has no sliding window: vLLM applies one, and transformers "
      "does so only while it generates. Remove the key if the model was trained without a window.",
      text["sliding_window"].place(), window);
}

}  // namespace burnish
