// DeepSeek V2 and V3, and Kimi K2: MLA, and routed experts in groups beside shared experts.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

DecoderSpec without_indexer(const Config& config, int64_t context, int64_t mtp_blocks) {
  require_option(config["index_topk"], Json());  // vLLM then builds V3.2's sparse attention.
  DecoderSpec spec =
      mla_model(config.defaulting({{"q_lora_rank", 1536}, {"max_position_embeddings", context}}));
  spec.mtp_blocks = read_mtp_blocks(config, mtp_blocks);
  return spec;
}

DecoderSpec describe_v2(const Config& given) {
  const Config config = given.defaulting({{"n_shared_experts", 2}});
  require_option(config["scoring_func"], "softmax");
  require_option(config["rope_interleave"], true);
  DecoderSpec spec = without_indexer(config, 2048, 0);
  Mixture mixture(config, spec, {"n_routed_experts", "num_local_experts", "num_experts"},
                  "moe_intermediate_size");
  mixture.rule.factor = read_multiplier(config["routed_scaling_factor"]);
  if (require_choice(config["topk_method"].or_else("greedy"), {"greedy", "group_limited_greedy"}) ==
      1)
    mixture.read_groups(config);
  MlpSizes shared = mixture.sizes;
  shared.inner *= config["n_shared_experts"].or_else(0).integer(0, 64);
  shared.bias = config["mlp_bias"].or_else(false).boolean();
  mixture.add_to(spec, deepseek_sparse_blocks(config, spec));
  for (BlockSpec& block : spec.blocks) {
    if (shared.inner > 0 && block.find<ExpertsSpec>() != nullptr)
      block.get<ExpertsSpec>().shared = gated_mlp(block.prefix + "mlp.shared_experts.", shared);
  }
  return spec;
}

DecoderSpec describe_v3(const Config& given) {
  const Config config = given.defaulting({{"routed_scaling_factor", 2.5},
                                          {"n_group", 8},
                                          {"topk_group", 4},
                                          {"num_experts_per_tok", 8},
                                          {"first_k_dense_replace", 3}});
  DecoderSpec spec = without_indexer(config, 4096, 1);
  deepseek_mixture(config, spec).add_to(spec, deepseek_sparse_blocks(config, spec));
  return spec;
}

}  // namespace

Family deepseek_v2_family() { return {{"deepseek_v2"}, "DeepseekV2", describe_v2}; }

Family deepseek_v3_family() { return {{"deepseek_v3", "kimi_k2"}, "DeepseekV3", describe_v3}; }

}  // namespace burnish
