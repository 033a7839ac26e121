// GLM-4.5 to 4.7: DeepSeek V3's experts, with grouped-query attention or, in the Lite models, MLA.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const bool has_tower = given["model_type"].equals("glm4v_moe_text");
  const Config config = given.defaulting({{"max_position_embeddings", has_tower ? 65536 : 131072},
                                          {"num_key_value_heads", 8},
                                          {"rms_norm_eps", 1e-5},
                                          {"partial_rotary_factor", 0.5},
                                          {"num_experts_per_tok", 8},
                                          {"first_k_dense_replace", 1}});
  DecoderSpec spec =
      llama_like(config, {.attention_biases = {read_attention_biases(config, has_tower).inner},
                          .partial_rotary = true});
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  if (config["use_qk_norm"].or_else(false).boolean()) add_head_norms(spec);
  deepseek_mixture(config, spec).add_to(spec, deepseek_sparse_blocks(config, spec));
  return spec;
}

DecoderSpec describe_lite(const Config& given) {
  const Config config = given.aliasing({{"head_dim", "qk_rope_head_dim"}})
                            .defaulting({{"max_position_embeddings", 202752},
                                         {"rms_norm_eps", 1e-5},
                                         {"q_lora_rank", 768},
                                         {"qk_nope_head_dim", 192},
                                         {"v_head_dim", 256},
                                         {"routed_scaling_factor", 1.8},
                                         {"num_experts_per_tok", 4}});
  DecoderSpec spec = mla_model(config);
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  deepseek_mixture(config, spec)
      .add_to(spec, read_sparse_blocks(config, spec, config["first_k_dense_replace"].or_else(1)));
  return spec;
}

}  // namespace

Family glm4_moe_family() { return {{"glm4_moe", "glm4v_moe_text"}, "Glm4Moe", describe}; }

Family glm4_moe_lite_family() { return {{"glm4_moe_lite"}, "Glm4MoeLite", describe_lite}; }

}  // namespace burnish
