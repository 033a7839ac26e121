// Qwen2-VL, Qwen2.5-VL, Qwen3-VL and its MoE: the language models of those names, with a tower.

#include "model/families/llama_parts.h"
#include "model/families/qwen_tower.h"

namespace burnish {
namespace {

template <QwenVision Version>
DecoderSpec describe_v2(const Config& config) {
  DecoderSpec spec = describe_text_model(config, "qwen2",
                                         {{"rms_norm_eps", 1e-5},
                                          {"rope_theta", 1e6},
                                          {"num_key_value_heads", 8},
                                          {"max_window_layers", 80}});
  add_qwen_tower(config, Version, spec, Json::array({16, 24, 24}));
  return spec;
}

DecoderSpec with_deepstack(const Config& config, const char* type, const Json::Members& defaults) {
  require_option(config["text_config"]["use_sliding_window"], false);
  DecoderSpec spec = describe_text_model(config, type, defaults);
  const Config vision = config.part("vision_config")
                            .defaulting({{"deepstack_visual_indexes", Json::array({8, 16, 24})}});
  add_qwen_tower({config.with("vision_config", vision), config.has_tensor}, QwenVision::k3, spec,
                 Json::array({24, 20, 20}));
  return spec;
}

DecoderSpec describe_v3(const Config& config) {
  return with_deepstack(config, "qwen3",
                        {{"rope_theta", 5e5}, {"max_position_embeddings", 128000}});
}

// transformers always normalises the routing weights, and vLLM reads the key.
DecoderSpec describe_v3_moe(const Config& config) {
  require_option(config["text_config"]["norm_topk_prob"], true);
  return with_deepstack(config, "qwen3_moe",
                        {{"rope_theta", 5e5},
                         {"max_position_embeddings", 128000},
                         {"norm_topk_prob", true},
                         {"num_key_value_heads", 16},
                         {"num_experts_per_tok", 4}});
}

}  // namespace

Family qwen2_vl_family() { return {{"qwen2_vl"}, "Qwen2VL", describe_v2<QwenVision::k2>}; }

Family qwen2_5_vl_family() {
  return {{"qwen2_5_vl"}, "Qwen2_5_VL", describe_v2<QwenVision::k2Point5>};
}

Family qwen3_vl_family() { return {{"qwen3_vl"}, "Qwen3VLText", describe_v3}; }

Family qwen3_vl_moe_family() { return {{"qwen3_vl_moe"}, "Qwen3VLMoeText", describe_v3_moe}; }

}  // namespace burnish
