// Phi-3 and Phi-4: Llama, with one layer for q, k and v, and one for gate and up.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

// Early releases of Phi-3 called LongRoPE "yarn".
Config with_longrope(Config config) {
  for (const char* key : {"rope_scaling", "rope_parameters"}) {
    const Json settings = config[key];
    if (settings["rope_type"].or_else(settings["type"]).equals("yarn"))
      static_cast<Json&>(config) = config.with(key, settings.with("rope_type", "longrope"));
  }
  return config;
}

DecoderSpec describe(const Config& given) {
  const Config config = with_longrope(given).defaulting({{"max_position_embeddings", 4096},
                                                         {"original_max_position_embeddings", 4096},
                                                         {"rms_norm_eps", 1e-5}});
  DecoderSpec spec = llama_like(config, {.partial_rotary = true});
  for (BlockSpec& block : spec.blocks) {
    const std::string& at = block.prefix;
    auto& attention = block.get<AttentionSpec>();
    fuse_qkv(attention, at + "self_attn.qkv_proj", Fusing::kConcatenated);
    attention.shape.window = read_window(config, 0);
    block.replace<MlpSpec>(fused_mlp(at + "mlp.gate_up_proj", at + "mlp.down_proj",
                                     mlp_sizes(config, "intermediate_size")));
  }
  return spec;
}

}  // namespace

Family phi3_family() { return {{"phi3"}, "Phi3", describe}; }

}  // namespace burnish
