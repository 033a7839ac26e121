// Kimi Linear: most blocks have Kimi's delta attention, and the others MLA without RoPE.

#include "model/families/deepseek_parts.h"
#include "model/families/delta_nets.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = given
                            .aliasing({{"model_max_length", "max_position_embeddings"},
                                       {"moe_renormalize", "norm_topk_prob"},
                                       {"num_expert_group", "n_group"},
                                       {"num_experts_per_token", "num_experts_per_tok"},
                                       {"num_shared_experts", "n_shared_experts"}})
                            .defaulting({{"max_position_embeddings", 1048576},
                                         {"rms_norm_eps", 1e-5},
                                         {"routed_scaling_factor", 2.446},
                                         {"num_experts_per_tok", 8}});
  require_option(config["hidden_act"], "silu");
  require_option(config["mla_use_nope"], true);
  require_option(config["moe_router_activation_func"], "sigmoid");
  // These are the options of Kimi K3.
  for (const char* key : {"attn_res_block_size", "routed_expert_hidden_size"})
    require_option(config[key], Json());
  require_option(config["mla_use_output_gate"], false);
  require_option(config["linear_attn_config"]["use_full_rank_gate"], false);
  require_option(config["linear_attn_config"]["gate_lower_bound"], Json());
  DecoderSpec spec = mla_model(config, /*rope=*/false);
  spec.mtp_blocks = read_mtp_blocks(config, 0);
  const Json listed = config["linear_attn_config"]["kda_layers"];  // These count from 1.
  const std::vector<int64_t> numbers = read_block_numbers(listed.or_else(Json::array({})));
  const std::vector<bool> linear =
      read_layer_types(config, spec, "linear_attention", [&](int64_t i) {
        return listed.is_null() ? i == 0 || i % 4 != 0 : std::ranges::count(numbers, i + 1) > 0;
      });
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    if (linear[i])
      block.replace<AttentionSpec>(delta_attention(config, spec, block.prefix + "self_attn."));
  }
  Mixture mixture = deepseek_mixture(
      config.contains("num_experts") ? config.dropping({"num_local_experts"}) : config, spec);
  if (!config.has_tensor(".experts.0.gate_proj")) mixture.names = {"w1", "w3", "w2"};
  const std::vector<bool> sparse =
      read_sparse_blocks(config, spec, config["first_k_dense_replace"].or_else(1));
  mixture.add_to(spec, sparse, config.has_tensor(".mlp.experts.") ? "mlp." : "block_sparse_moe.");
  // When transformers saves a model, it renames the dense MLPs as it does the mixtures.
  for (BlockSpec& block : spec.blocks) {
    if (block.find<MlpSpec>() != nullptr && config.has_tensor(".block_sparse_moe.down_proj"))
      block.get<MlpSpec>() =
          gated_mlp(block.prefix + "block_sparse_moe.", mlp_sizes(config, "intermediate_size"));
  }
  return spec;
}

}  // namespace

Family kimi_linear_family() { return {{"kimi_linear"}, "KimiLinear", describe}; }

}  // namespace burnish
