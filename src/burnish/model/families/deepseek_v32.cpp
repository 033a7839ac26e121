// DeepSeek V3.2 and GLM-5: DeepSeek V3 with sparse attention. In GLM-5, a block may reuse the keys
// that an earlier block's indexer has chosen.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

IndexerSpec indexer_of(const Json& config, const AttentionSpec& attention, bool interleaved) {
  const std::string at = attention.name() + ".indexer.";
  const int64_t width = attention.output.outputs;
  const int64_t heads = config["index_n_heads"].integer(1, 1 << 12);
  const Interval table = attention.rotary->table;
  const int64_t size = require_size(config["index_head_dim"].or_else(128), table.size());
  IndexerSpec indexer;
  indexer.queries = {at + "wq_b", read_size(config["q_lora_rank"]), heads * size};
  indexer.keys = {at + "wk", width, size};
  indexer.head_weights = {at + "weights_proj", width, heads};
  indexer.key_norm = Norms{NormKind::kLayer, size, 1e-6F}(at + "k_norm");
  indexer.rotary = {table, {size, 0, interleaved}};
  return indexer;
}

// Returns for each block whether it has no indexer of its own.
std::vector<bool> read_sharing(const Json& config, const DecoderSpec& spec) {
  const Json pattern = config["index_topk_pattern"];
  const Json types = config["indexer_types"].or_else(pattern.is_string() ? Json() : pattern);
  const std::string letters = pattern.is_string() ? pattern.string() : "";
  if (!letters.empty() && letters.size() < spec.blocks.size())
    pattern.reject("an F or an S for each block");
  const int64_t period =
      std::max<int64_t>(config["index_topk_freq"].or_else(1).integer(0, kMaxBlocks), 1);
  const int64_t offset = config["index_skip_topk_offset"].or_else(2).integer(0, kMaxBlocks);
  std::vector<bool> shares;
  for (const Json& type : read_per_block(types, spec)) {
    const int64_t i = std::ssize(shares);
    const bool by_rule =
        letters.empty() ? std::max<int64_t>(i - offset + 1, 0) % period != 0 : letters[i] == 'S';
    shares.push_back(type.is_null() ? by_rule : require_choice(type, {"full", "shared"}) == 1);
  }
  if (shares[0]) types.or_else(pattern).reject("an indexer in the first block");
  return shares;
}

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
  const std::vector<bool> shares =
      is_glm ? read_sharing(config, spec) : std::vector<bool>(spec.blocks.size());
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    auto& attention = spec.blocks[i].get<AttentionSpec>();
    attention.choice = KeyChoice{read_size(config["index_topk"].or_else(2048))};
    attention.sends_choice = i + 1 < shares.size() && shares[i + 1];
    if (!shares[i]) attention.indexer = indexer_of(config, attention, is_glm);
  }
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
