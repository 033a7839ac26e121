// Llama, with an RMS norm on each query and key head.

#include "families/family.h"
#include "families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Json& config) {
  const bool bias = config["attention_bias"].or_else(false).boolean();
  DecoderSpec spec = llama_like(config, {.default_context = 32768,
                                         .default_kv_heads = 32,
                                         .default_head_dim = 128,
                                         .qkv_bias = bias,
                                         .output_bias = bias});
  apply_block_windows(config, spec);
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    AttentionSpec& attention = spec.blocks[i].attention;
    const auto head_norm = [&](const char* name) {
      return NormSpec{spec.block_prefix + std::to_string(i) + name, NormKind::kRms,
                      attention.shape.head_dim, attention.norm.epsilon};
    };
    attention.query_norm = head_norm(".self_attn.q_norm");
    attention.key_norm = head_norm(".self_attn.k_norm");
  }
  return spec;
}

}  // namespace

Family qwen3_family() {
  return {.model_type = "qwen3", .class_prefix = "Qwen3", .describe = describe};
}

}  // namespace burnish
