// Qwen3-Next and Qwen3.5: most blocks have a gated DeltaNet, and the others gated attention.

#include "model/families/delta_nets.h"
#include "model/families/qwen_tower.h"

namespace burnish {
namespace {

DecoderSpec with_experts(const Config& config, bool fuses) {
  DecoderSpec spec = qwen_hybrid(config.defaulting({{"num_key_value_heads", 2}}), fuses);
  add_qwen_experts(config.defaulting({{"norm_topk_prob", true}}), spec, true);
  return spec;
}

DecoderSpec describe_next(const Config& config) { return with_experts(config, true); }

// Qwen3.5 has Qwen3-VL's vision tower, without DeepStack.
DecoderSpec with_tower(const Config& config, DecoderSpec spec) {
  const Json vision = config.part("vision_config").without("deepstack_visual_indexes");
  add_qwen_tower({config.with("vision_config", vision), config.has_tensor}, QwenVision::k3, spec,
                 Json::array({11, 11, 10}));
  return spec;
}

DecoderSpec describe_dense(const Config& config) {
  return with_tower(
      config, qwen_hybrid(text_config(config).defaulting({{"num_key_value_heads", 4}}), false));
}

DecoderSpec describe_moe(const Config& config) {
  return with_tower(config, with_experts(text_config(config), false));
}

}  // namespace

Family qwen3_next_family() { return {{"qwen3_next"}, "Qwen3Next", describe_next}; }

Family qwen3_5_family() { return {{"qwen3_5", "qwen3_5_text"}, "Qwen3_5", describe_dense}; }

Family qwen3_5_moe_family() {
  return {{"qwen3_5_moe", "qwen3_5_moe_text"}, "Qwen3_5Moe", describe_moe};
}

}  // namespace burnish
