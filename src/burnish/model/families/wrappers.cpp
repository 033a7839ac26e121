// Multimodal models whose towers have no family. On text, each runs its language model unchanged,
// so that part can be calibrated and measured, while the towers stay dense.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

struct Wrapper {
  const char* model_type;
  const char* text_type;  // The type of the language model.
  bool is_fixed = true;   // If false, the config may name another type.
  bool is_tied = false;   // The default of `tie_word_embeddings`.
};

constexpr auto kWrappers = std::to_array<Wrapper>({
    {"gemma4", "gemma4_text", true, true},
    {"gemma4_unified", "gemma4_unified_text", true, true},
    {"glm4v_moe", "glm4v_moe_text"},
    {"glm5_next", "glm5_next_text"},
    {"internvl", "qwen2", false, true},
    {"kimi_k25", "deepseek_v3"},
    {"llama4", "llama4_text"},
    {"llava_next", "llama", false},
    {"llava_onevision", "qwen2", false},
    {"minimax_m3_vl", "minimax_m3_vl_text"},
    {"mistral3", "mistral", false, true},
    {"muse_glimmer", "muse_glimmer_text"},
    {"nemotron_h_omni", "nemotron_h"},
    {"qwen2_audio", "qwen2", false},
    {"qwen3_omni_moe", "qwen3_moe"},
    {"qwen4_exp", "qwen4_exp_text"},
    {"step3p7", "step3p5"},
});

DecoderSpec describe(const Config& given) {
  const Wrapper& wrapper =
      *std::ranges::find(kWrappers, given["model_type"].string(), &Wrapper::model_type);
  const bool thinks = given.contains("thinker_config");
  Config config =
      (thinks ? given.part("thinker_config") : given).aliasing({{"llm_config", "text_config"}});
  if (!config["text_config"].is_object())
    throw Unsupported("{} is missing, and this version needs it to run the model.",
                      config["text_config"].place());
  if (wrapper.is_tied && !config.has_tensor("lm_head."))
    config = config.defaulting({{"tie_word_embeddings", true}});
  const std::string type =
      wrapper.is_fixed ? wrapper.text_type
                       : config["text_config"]["model_type"].or_else(wrapper.text_type).string();
  DecoderSpec spec = describe_text_model(
      config, type.c_str(),
      thinks ? Json::Members{{"rope_theta", 1e6}, {"norm_topk_prob", true}} : Json::Members());
  if (wrapper.is_fixed || (spec.logit_scale == 1 && spec.logit_cap == 0)) return spec;
  throw Unsupported(
      "{} scales or caps its logits, which vLLM does beside this tower, and transformers does not.",
      config["text_config"].place());
}

}  // namespace

// The language model's own family checks its config.
Family wrappers_family() {
  return {map_to_vector<std::string_view>(kWrappers, &Wrapper::model_type),
          "",
          describe,
          "Omni_Reasoning_V3",
          {"text_config", "vision_config", "layer_types"}};
}

}  // namespace burnish
