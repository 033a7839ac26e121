#include "io/mistral_config.h"

#include <algorithm>

#include "io/unsupported.h"

namespace burnish {
namespace {

int64_t mistral_size(const Json& entry) { return entry.integer(1, 1 << 24); }

// An unknown entry may change what the model computes, unless it is switched off.
void require_mapped_keys(const Json& object, std::initializer_list<std::string_view> mapped) {
  for (const auto& [key, value] : object.members()) {
    if (value.is_null() || value.equals(false) || key.starts_with('_') ||
        std::ranges::count(mapped, key) > 0) {
      continue;
    }
    throw UnsupportedFormat(
        "{} is unsupported by this version, which cannot express it in a config.json.",
        value.place());
  }
}

void require_usual(const Json& entry, const Json& usual) {
  if (!entry.or_else(usual).equals(usual)) reject_unsupported(entry, "only " + usual.dump());
}

Json rope_from_mistral(const Json& params) {
  if (params["rope_theta"].is_null())
    reject_unsupported(params["rope_theta"], "only an explicit value");
  Json rope = Json::object(
      {{"rope_type", "default"}, {"rope_theta", params["rope_theta"].positive_number()}});
  constexpr const char* kLength = "original_max_position_embeddings";
  if (const Json yarn = params["yarn"]; !yarn.is_empty()) {
    require_mapped_keys(yarn, {"factor", kLength, "beta", "alpha", "apply_scale"});
    rope = rope.with("rope_type", "yarn")
               .with("factor", yarn["factor"].positive_number())
               .with(kLength, mistral_size(yarn[kLength]))
               .with("beta_fast", yarn["beta"].or_else(32).positive_number())
               .with("beta_slow", yarn["alpha"].or_else(1).positive_number());
    if (!yarn["apply_scale"].or_else(true).boolean()) rope = rope.with("attention_factor", 1.0);
  }
  if (const Json scaling = params["llama_4_scaling"]; !scaling.is_empty()) {
    require_mapped_keys(scaling, {"beta", kLength});
    // transformers uses one value of this length for both YaRN and the scaling of queries.
    if (rope.contains(kLength)) require_usual(scaling[kLength], rope[kLength]);
    rope = rope.with("llama_4_scaling_beta", scaling["beta"].number())
               .with(kLength, mistral_size(scaling[kLength]));
  }
  return rope;
}

// `pattern` lists window sizes that repeat over the layers. A null stands for full attention.
Json with_window_pattern(const Json& config, const Json& pattern) {
  const int64_t layers = config["num_hidden_layers"].integer(1, 10'000);
  const std::vector<Json> windows = pattern.items();
  if (windows.empty() || layers % std::ssize(windows) != 0)
    pattern.reject("a list whose length divides n_layers");
  Json size;
  for (const Json& window : windows) {
    if (window.is_null()) continue;
    if (!size.is_null()) require_usual(window, size);
    size = mistral_size(window);
  }
  std::vector<Json> types;
  types.reserve(layers);
  for (int64_t i = 0; i < layers; ++i)
    types.emplace_back(windows[i % windows.size()].is_null() ? "full_attention"
                                                             : "sliding_attention");
  return config.with("sliding_window", size).with("layer_types", Json::array(types));
}

Json text_config_from_mistral(const Json& params) {
  const int64_t width = mistral_size(params["dim"]);
  const int64_t heads = mistral_size(params["n_heads"]);
  const Json context = params["max_position_embeddings"].or_else(params["max_seq_len"]);
  const Json window = params["sliding_window"];
  Json config = Json::object(
      {{"hidden_size", width},
       {"intermediate_size", mistral_size(params["hidden_dim"])},
       {"num_hidden_layers", mistral_size(params["n_layers"])},
       {"num_attention_heads", heads},
       {"num_key_value_heads", mistral_size(params["n_kv_heads"].or_else(heads))},
       {"head_dim", mistral_size(params["head_dim"].or_else(width / heads))},
       {"vocab_size", mistral_size(params["vocab_size"])},
       {"rms_norm_eps", params["norm_eps"].positive_number()},
       {"hidden_act", "silu"},
       {"tie_word_embeddings", params["tied_embeddings"].or_else(false).boolean()},
       // The default is vLLM's.
       {"max_position_embeddings", context.or_else(128'000).integer(1, INT32_MAX)},
       {"sliding_window", window.is_null() || window.is_array() ? Json() : mistral_size(window)},
       {"rope_parameters", rope_from_mistral(params)},
       {"bos_token_id", 1},
       {"eos_token_id", 2}});

  // transformers has a class for each of MoE, query scaling and per-layer windows, but no class
  // that combines two of them.
  const Json experts = params["moe"];
  const Json scaling = params["llama_4_scaling"];
  if (!scaling.is_empty() && (!experts.is_empty() || window.is_array()))
    reject_unsupported(
        scaling, "this entry only in a model with neither `moe` nor a list of sliding windows");
  if (!experts.is_empty() && window.is_array())
    reject_unsupported(window, "only a single sliding window in a model with experts");
  const char* type = "mistral";
  const char* architecture = "MistralForCausalLM";
  if (!experts.is_empty()) {
    require_mapped_keys(experts, {"num_experts", "num_experts_per_tok"});
    config = config.with("num_local_experts", mistral_size(experts["num_experts"]))
                 .with("num_experts_per_tok", mistral_size(experts["num_experts_per_tok"]));
    type = "mixtral";
    architecture = "MixtralForCausalLM";
  } else if (!scaling.is_empty()) {
    config = config.with("llama_4_scaling", scaling);  // vLLM reads the entry here.
    type = "ministral3";
    architecture = "Ministral3ForCausalLM";
  } else if (window.is_array()) {
    config = with_window_pattern(config, window);
    type = "ministral";  // transformers chooses by the model type, and vLLM by the architecture.
  }
  return config.with("model_type", type).with("architectures", Json::array({architecture}));
}

Json with_pixtral_tower(const Json& text, const Json& tower) {
  require_mapped_keys(
      tower, {"hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
              "num_channels", "image_size", "max_image_size", "patch_size", "rope_theta",
              "image_token_id", "image_break_token_id", "image_end_token_id", "adapter_bias",
              "spatial_merge_size", "add_pre_mm_projector_layer_norm", "mm_projector_id"});
  Json::Members vision = {{"model_type", "pixtral"},
                          {"hidden_act", "silu"},
                          {"rope_theta", tower["rope_theta"].positive_number()}};
  for (const char* key : {"hidden_size", "intermediate_size", "num_hidden_layers",
                          "num_attention_heads", "num_channels", "image_size", "patch_size"})
    vision.emplace_back(key, mistral_size(tower[key]));
  vision.emplace_back(
      "head_dim", mistral_size(tower["hidden_size"]) / mistral_size(tower["num_attention_heads"]));
  const Json config = Json::object(
      {{"text_config", text},
       {"vision_config", Json::object(vision)},
       {"image_token_index", tower["image_token_id"].or_else(10).integer(0, INT32_MAX)},
       {"multimodal_projector_bias", tower["adapter_bias"].or_else(true).boolean()},
       {"projector_hidden_act", "gelu"},
       {"vision_feature_layer", -1},
       {"tie_word_embeddings", text["tie_word_embeddings"]}});

  // Mistral 3 normalizes and merges the patches before its projector, and Pixtral does neither.
  const bool merges = tower["mm_projector_id"].equals("patch_merge");
  const Json normalizes = tower["add_pre_mm_projector_layer_norm"].or_else(false);
  require_usual(normalizes, merges);
  if (merges) {
    return config.with("model_type", "mistral3")
        .with("architectures", Json::array({"Mistral3ForConditionalGeneration"}))
        .with("spatial_merge_size", mistral_size(tower["spatial_merge_size"].or_else(1)));
  }
  require_usual(tower["mm_projector_id"], "");
  require_usual(tower["spatial_merge_size"], 1);
  return config.with("model_type", "llava")
      .with("architectures", Json::array({"LlavaForConditionalGeneration"}))
      .with("vision_feature_select_strategy", "full");
}

Json quantization_from_mistral(const Json& entry, int64_t head_dim) {
  if (!entry["qformat_weight"].equals("fp8_e4m3")) reject_unsupported(entry, "only fp8_e4m3");
  const Json inputs = entry["qscheme_act"].or_else("TENSOR");
  const bool blocks = entry["qscheme_weight"].equals("BLOCK");
  if (blocks ? !inputs.equals("BLOCK") : !inputs.equals("TENSOR") && !inputs.equals("NO_SCALES"))
    reject_unsupported(inputs, "TENSOR, NO_SCALES, or BLOCK together with block-quantized weights");
  Json section =
      Json::object({{"quant_method", "fp8"},
                    {"activation_scheme", inputs.equals("TENSOR") ? "static" : "dynamic"},
                    {"weight_block_size", Json()}});
  if (!blocks) return section;
  // The rows of the query and key projections are permuted within each head, and must stay inside
  // their scale blocks.
  const int64_t rows = mistral_size(entry["block_size_out"]);
  if (rows % head_dim != 0) reject_unsupported(entry["block_size_out"], "a multiple of head_dim");
  return section.with("weight_block_size",
                      Json::array({rows, mistral_size(entry["block_size_in"])}));
}

}  // namespace

Json config_from_mistral(const Json& params) {
  require_mapped_keys(params, {"dim",
                               "hidden_dim",
                               "n_layers",
                               "n_heads",
                               "n_kv_heads",
                               "head_dim",
                               "vocab_size",
                               "norm_eps",
                               "rope_theta",
                               "yarn",
                               "moe",
                               "llama_4_scaling",
                               "dtype",
                               "sliding_window",
                               "max_seq_len",
                               "max_position_embeddings",
                               "model_type",
                               "activation",
                               "causal",
                               "tied_embeddings",
                               "vision_encoder",
                               "quantization",
                               "max_batch_size"});
  require_usual(params["model_type"], "transformer");
  require_usual(params["activation"], "silu");
  require_usual(params["causal"], true);
  const Json text = text_config_from_mistral(params);
  const Json tower = params["vision_encoder"];
  Json config = tower.is_empty() ? text : with_pixtral_tower(text, tower);
  // The norm before Mistral's projector has an epsilon of 1e-5, but transformers gives it the text
  // model's epsilon. The two must therefore agree.
  if (config["model_type"].equals("mistral3")) require_usual(params["norm_eps"], 1e-5);
  if (const Json entry = params["quantization"]; !entry.is_empty()) {
    config = config.with("quantization_config",
                         quantization_from_mistral(entry, mistral_size(text["head_dim"])));
  }
  return params.holding(config);
}

}  // namespace burnish
