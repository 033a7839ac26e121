// DeepSeek V4: attention over compressed keys, hyper-connections, and experts that the first blocks
// choose by the token's id. The published checkpoints do not have transformers' names.

#include "model/families/deepseek_parts.h"
#include "model/families/deepseek_v4_attention.h"

namespace burnish {
namespace {

void add_experts(const Config& config, bool is_published, DecoderSpec& spec) {
  require_option(config["topk_method"], "noaux_tc");
  require_option(config["norm_topk_prob"], true);
  require_option(config["n_shared_experts"], 1);
  Mixture mixture(config, spec, {"n_routed_experts", "num_local_experts"}, "intermediate_size");
  mixture.route_by_sigmoid(config["routed_scaling_factor"].or_else(1.5));
  if (require_choice(config["scoring_func"].or_else("sqrtsoftplus"), {"sqrtsoftplus", "sigmoid"}) ==
      0)
    mixture.rule.scoring = RoutingRule::kRootOfSoftplus;
  if (is_published) {
    mixture.names = {"w1", "w3", "w2"};
    mixture.choice_bias = "gate.bias";
  }
  const std::array shared_names = mixture.names;
  if (!config.has_tensor(".experts.0.gate_proj")) mixture.names = {"w1", "w3", "w2"};
  const std::vector<Json> types = read_per_block(config["mlp_layer_types"], spec);
  const int64_t hashed = config["num_hash_layers"].or_else(3).integer(0, kMaxBlocks);
  for (int64_t i = 0; i < std::ssize(types); ++i) {
    const std::string at = spec.blocks[i].prefix + (is_published ? "ffn." : "mlp.");
    ExpertsSpec& experts = spec.blocks[i].replace<MlpSpec>(mixture(at));
    experts.shared = gated_mlp(at + "shared_experts.", mixture.sizes, shared_names);
    if (types[i].is_null() ? i >= hashed : require_choice(types[i], {"hash_moe", "moe"}) == 1)
      continue;
    experts.choice_bias.clear();
    experts.hash_table = {at + "gate.tid2eid", DType::kI64, {spec.vocabulary, mixture.rule.top_k}};
  }
  clamp_mlps(config, spec);
}

DecoderSpec describe(const Config& given) {
  const Config config = given.aliasing({{"intermediate_size", "moe_intermediate_size"}})
                            .aliasing({{"moe_intermediate_size", "intermediate_size"}})
                            .defaulting({{"max_position_embeddings", 1048576},
                                         {"head_dim", 512},
                                         {"num_experts_per_tok", 6}});
  require_option(config["vision_n_layers"], 0);
  const bool is_published = !config.has_tensor(".self_attn.");
  DecoderSpec spec = llama_like(config, {.rope = false});
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  if (!config.has_tensor("model.layers.")) spec.base_prefix.clear();
  spec.block_prefix = spec.base_prefix + "layers.";
  spec.embedding = spec.base_prefix + config.spelling("", {"embed_tokens", "embed"});
  spec.final_norm->name = spec.base_prefix + "norm";
  spec.head.name = config.spelling("", {"lm_head", "head"});
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    BlockSpec& block = spec.blocks[i];
    block.prefix = spec.block_name(i);
    block.sublayers[0].pre_norm->name =
        block.prefix + (is_published ? "attn_norm" : "input_layernorm");
    block.sublayers[1].pre_norm->name =
        block.prefix + (is_published ? "ffn_norm" : "post_attention_layernorm");
  }
  add_compressed_attention(config, spec);
  add_experts(config, is_published, spec);
  const MhcSpec mhc = read_mhc(config, spec);
  add_mhc(spec, mhc,
          {is_published ? "hc_attn_" : "attn_hc.", is_published ? "hc_ffn_" : "ffn_hc."});
  add_final_mhc(spec, mhc, config.spelling("", {"hc_head.hc_", "hc_head_"}));
  return spec;
}

}  // namespace

Family deepseek_v4_family() {
  return {{"deepseek_v4"}, "DeepseekV4", describe, "", {"layer_types"}};
}

}  // namespace burnish
