// DeepSeek V3.2 and GLM-5: DeepSeek V3 with sparse attention. In GLM-5, a block may reuse the keys
// that an earlier block's indexer has chosen.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

DecoderSpec with_indexers(const Config& given, bool is_glm) {
  const Config config =
      given.defaulting({{"routed_scaling_factor", 2.5}, {"num_experts_per_tok", 8}});
  require_option(config["rope_interleave"], true);
  require_option(config["indexer_rope_interleave"], is_glm);
  require_option(config["moe_layer_freq"], 1);
  require_option(config["sliding_window"], Json());
  DecoderSpec spec = mla_model(config);
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  for (const Json& type : read_per_block(config["layer_types"], spec)) {
    if (!type.is_null()) require_choice(type, {"indexed_attention", "deepseek_sparse_attention"});
  }
  add_indexers(config, spec,
               is_glm ? read_indexer_sharing(config, spec) : std::vector<bool>(spec.blocks.size()),
               [&](IndexerSpec& indexer) { indexer.rotary->shape.interleaved = is_glm; });
  deepseek_mixture(config, spec)
      .add_to(spec, read_sparse_blocks(config, spec, config["first_k_dense_replace"].or_else(3)));
  return spec;
}

DecoderSpec describe_deepseek(const Config& config) {
  require_option(config["index_topk_freq"], 1);
  require_option(config["index_topk_pattern"], Json());
  return with_indexers(config.defaulting({{"q_lora_rank", 1536},
                                          {"max_position_embeddings", 163840},
                                          {"n_group", 8},
                                          {"topk_group", 4},
                                          {"index_n_heads", 64}}),
                       false);
}

DecoderSpec describe_glm(const Config& config) {
  return with_indexers(config.defaulting({{"q_lora_rank", 2048},
                                          {"max_position_embeddings", 202752},
                                          {"qk_nope_head_dim", 192},
                                          {"v_head_dim", 256},
                                          {"rms_norm_eps", 1e-5},
                                          {"index_n_heads", 32}}),
                       true);
}

}  // namespace

Family deepseek_v32_family() {
  return {{"deepseek_v32"}, "DeepseekV32", describe_deepseek, "", {"layer_types"}};
}

Family glm_moe_dsa_family() {
  return {{"glm_moe_dsa"}, "GlmMoeDsa", describe_glm, "", {"layer_types"}};
}

}  // namespace burnish
