#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

// RoPE rotates the last `rope_dim` values of each head.
AttentionSpec mla_attention(const Json& config, const std::string& at, int64_t width,
                            int64_t rope_dim) {
  const int64_t heads = read_size(config["num_attention_heads"]);
  const int64_t nope_dim = config["qk_nope_head_dim"].or_else(128).integer(1, 1 << 14);
  const int64_t values = require_size(config["v_head_dim"].or_else(128), 1, nope_dim + rope_dim);
  const int64_t rank = read_size(config["kv_lora_rank"].or_else(512));
  const bool bias = config["attention_bias"].or_else(false).boolean();
  const auto norm = [&](const char* name, int64_t size) {
    return NormSpec{at + name, NormKind::kRms, size, 1e-6F};
  };
  AttentionSpec attention;
  attention.projections = {{at + "q_proj", width, heads * (nope_dim + rope_dim)},
                           {at + "kv_b_proj", rank, heads * (nope_dim + values)}};
  attention.queries = {0, 0, heads * (nope_dim + rope_dim)};
  attention.keys = {1, 0, nope_dim, heads, nope_dim + values};
  attention.values = {1, nope_dim, values, heads, nope_dim + values};
  attention.output = {at + "o_proj", heads * values, width, bias};
  attention.shape = read_heads(width, heads, {}, nope_dim + rope_dim);
  attention.mla = MlaSpec{.down = {at + "kv_a_proj_with_mqa", width, rank + rope_dim, bias},
                          .norm = norm("kv_a_layernorm", rank)};
  if (config["q_lora_rank"].is_null()) return attention;
  const int64_t query_rank = read_size(config["q_lora_rank"]);
  attention.mla->query_down = {at + "q_a_proj", width, query_rank, bias};
  attention.mla->query_norm = norm("q_a_layernorm", query_rank);
  attention.projections[0] = {at + "q_b_proj", query_rank, attention.queries.width()};
  return attention;
}

// YaRN's mscale multiplies both queries and keys, so the scores get its square.
float score_gain(const Json& config) {
  const Json type = Rope::setting(config, "rope_type").or_else(Rope::setting(config, "type"));
  if (type.or_else("default").equals("default")) return 1;
  const double slope = Rope::setting(config, "mscale_all_dim").or_else(0).number();
  const double factor = std::max(Rope::setting(config, "factor").or_else(1).number(), 1.0);
  return static_cast<float>(std::pow(1 + 0.1 * slope * std::log(factor), 2));
}

}  // namespace

DecoderSpec mla_model(const Config& config, bool rope) {
  const Json rope_dim = config["qk_rope_head_dim"].or_else(64);
  DecoderSpec spec = llama_like(config.setting("head_dim", rope_dim),
                                {.attention_biases = read_attention_biases(config),
                                 .mlp_bias = config["mlp_bias"].or_else(false).boolean(),
                                 .rope = rope});
  for (BlockSpec& block : spec.blocks) {
    const std::optional<RotarySpec> rotary = block.get<AttentionSpec>().rotary;
    AttentionSpec& attention = block.replace<AttentionSpec>(
        mla_attention(config, block.prefix + "self_attn.", spec.width, read_size(rope_dim)));
    if (!rotary) continue;
    const int64_t size = attention.shape.head_dim;
    attention.rotary = {
        rotary->table,
        {size, size - rotary->table.size(), config["rope_interleave"].or_else(true).boolean()}};
    attention.shape.scale *= score_gain(config);
  }
  return spec;
}

Mixture deepseek_mixture(const Config& config, DecoderSpec& spec) {
  require_option(config["scoring_func"], "sigmoid");
  require_option(config["topk_method"], "noaux_tc");
  require_option(config["mlp_bias"], false);
  Mixture mixture(config, spec, {"n_routed_experts", "num_local_experts", "num_experts"},
                  "moe_intermediate_size");
  mixture.route_by_sigmoid(config["routed_scaling_factor"]);
  mixture.rule.normalizes =
      config.defaulting({{"norm_topk_prob", true}})["norm_topk_prob"].or_else(false).boolean();
  mixture.read_groups(config);
  mixture.shared_inner =
      mixture.sizes.inner *
      config.defaulting({{"n_shared_experts", 1}})["n_shared_experts"].or_else(0).integer(0, 64);
  return mixture;
}

std::vector<bool> deepseek_sparse_blocks(const Json& config, const DecoderSpec& spec) {
  const int64_t first = config["first_k_dense_replace"].or_else(0).integer(0, kMaxBlocks);
  const int64_t period = read_block_count(config["moe_layer_freq"].or_else(1));
  std::vector<bool> sparse;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i)
    sparse.push_back(i >= first && i % period == 0);
  return sparse;
}

int64_t read_mtp_blocks(const Json& config, int64_t if_absent) {
  return config["num_nextn_predict_layers"].or_else(if_absent).integer(0, kMaxBlocks);
}

}  // namespace burnish
