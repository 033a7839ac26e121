// Laguna: attention with softplus gates and a head count for each block, and sigmoid routing.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 131072},
                                          {"num_key_value_heads", 8},
                                          {"head_dim", 128},
                                          {"sliding_window", 512},
                                          {"num_experts_per_tok", 8}});
  for (const char* key : {"moe_apply_router_weight_on_input", "swa_attention_sink_enabled"})
    require_option(config[key], false);
  require_option(config["norm_topk_prob"], true);
  // The runtimes disagree on RoPE settings outside the two sections.
  for (const Json& setting : {config["swa_rope_parameters"], config["rope_scaling"],
                              config["rope_parameters"]["rope_type"]})
    require_option(setting, Json());
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .rope = false});
  apply_windows(config, spec, [](int64_t /*block*/) { return false; });
  const Json gating = config["gating"].or_else(true);
  const bool gates_heads = gating.equals(true) || gating.equals("per-head");
  const std::vector<Json> heads = read_per_block(config["num_attention_heads_per_layer"], spec);
  for (size_t i = 0; i < heads.size(); ++i) {
    AttentionSpec& attention = resize_attention(
        spec.blocks[i], read_heads(spec.width, heads[i].or_else(config["num_attention_heads"]),
                                   config["num_key_value_heads"], config["head_dim"]));
    attention.gate_layer = {attention.name() + ".g_proj", spec.width,
                            gates_heads ? attention.shape.heads : attention.output.inputs};
    attention.gate_activation = Activation::kSoftplus;
  }
  add_head_norms(spec);
  add_ropes_by_type(config, spec, plain_rope(500000, 0.5), plain_rope(10000, 1));
  Mixture mixture(config, spec, {"num_experts"}, "moe_intermediate_size");
  mixture.route_by_sigmoid(config["moe_routed_scaling_factor"],
                           config.spelling(".mlp.", {"gate.e_score_correction_bias",
                                                     "experts.e_score_correction_bias"}));
  mixture.rule.logit_cap = read_limit(config["moe_router_logit_softcapping"]);
  mixture.shared_module = config.spelling(".mlp.", {"shared_experts.", "shared_expert."});
  mixture.shared_inner = read_size(config["shared_expert_intermediate_size"].or_else(512));
  mixture.add_to(spec, read_sparse_blocks(config, spec, 1));
  return spec;
}

}  // namespace

Family laguna_family() { return {{"laguna"}, "Laguna", describe}; }

}  // namespace burnish
