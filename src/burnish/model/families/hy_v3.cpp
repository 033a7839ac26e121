// Hunyuan 3: Qwen3's attention, and DeepSeek V3's routing without groups.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 131072},
                                          {"num_key_value_heads", 8},
                                          {"head_dim", 128},
                                          {"rms_norm_eps", 1e-5},
                                          {"num_experts_per_tok", 8}});
  // Only vLLM reads these.
  for (const char* key :
       {"qk_norm", "route_norm", "moe_router_use_sigmoid", "moe_router_enable_expert_bias"})
    require_option(config[key], true);
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .theta = 11158840});
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  add_head_norms(spec);
  Mixture mixture(config, spec, {"num_local_experts", "num_experts"}, "moe_intermediate_size");
  mixture.route_by_sigmoid(config["router_scaling_factor"].or_else(2.826),
                           config.spelling(".mlp.", {"e_score_correction_bias", "expert_bias"}));
  mixture.shared_module = config.spelling(".mlp.", {"shared_experts.", "shared_mlp."});
  mixture.shared_inner =
      mixture.sizes.inner * config["num_shared_experts"].or_else(1).integer(0, 64);
  mixture.add_to(spec, read_sparse_blocks(config, spec, config["first_k_dense_replace"].or_else(1)),
                 "mlp.", config.has_tensor(".mlp.gate.") ? "gate" : "router.gate");
  return spec;
}

}  // namespace

Family hy_v3_family() { return {{"hy_v3"}, "HYV3", describe}; }

}  // namespace burnish
