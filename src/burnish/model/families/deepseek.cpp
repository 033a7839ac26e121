// DeepSeek V2 and V3: MLA, and routed experts in groups beside shared experts.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

// RoPE rotates the last `rope_dim` values of each head.
AttentionSpec mla_attention(const Json& config, const std::string& at, int64_t width,
                            int64_t rope_dim) {
  const int64_t heads = read_size(config["num_attention_heads"]);
  const int64_t nope_dim = config["qk_nope_head_dim"].or_else(128).integer(1, 1 << 14);
  const int64_t values = config["v_head_dim"].or_else(128).integer(1, 1 << 14);
  if (values > nope_dim + rope_dim)
    throw Unsupported("{} is {}, and this version runs only values that are no wider than keys.",
                      config["v_head_dim"].place(), values);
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

void read_groups(const Json& config, int64_t experts, RoutingRule& rule) {
  rule.groups = config["n_group"].or_else(1).integer(1, experts / rule.group_top_k);
  if (experts % rule.groups != 0) config["n_group"].reject("a divisor of the number of experts");
  rule.top_groups = config["topk_group"].or_else(1).integer(
      ceil_div(rule.top_k, experts / rule.groups), rule.groups);
}

DecoderSpec deepseek_like(const Config& given, bool is_v3) {
  const Config config =
      given.defaulting({{"q_lora_rank", 1536}, {"max_position_embeddings", is_v3 ? 4096 : 2048}});
  require_option(config["index_topk"], Json());  // vLLM then builds V3.2's sparse attention.
  const Json rope_dim = config["qk_rope_head_dim"].or_else(64);
  DecoderSpec spec =
      llama_like({config.with("head_dim", rope_dim), config.has_tensor},
                 {read_attention_biases(config), config["mlp_bias"].or_else(false).boolean()});
  spec.mtp_blocks = config["num_nextn_predict_layers"].or_else(is_v3 ? 1 : 0).integer(0, 4096);
  Mixture mixture(config, spec, {"n_routed_experts", "num_local_experts", "num_experts"},
                  "moe_intermediate_size");
  mixture.rule.factor =
      static_cast<float>(config["routed_scaling_factor"].or_else(1).positive_number());
  mixture.rule.sigmoid = is_v3;
  mixture.rule.group_top_k = is_v3 ? 2 : 1;
  if (is_v3 || require_choice(config["topk_method"].or_else("greedy"),
                              {"greedy", "group_limited_greedy"}) == 1)
    read_groups(config, mixture.count, mixture.rule);
  MlpSizes shared = mixture.sizes;
  shared.inner *= config["n_shared_experts"].or_else(0).integer(0, 64);
  shared.bias = spec.blocks[0].get<MlpSpec>().output.bias;
  const int64_t first = config["first_k_dense_replace"].or_else(0).integer(0, 4096);
  const int64_t period = read_block_count(config["moe_layer_freq"].or_else(1));
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    BlockSpec& block = spec.blocks[i];
    const std::string& at = block.prefix;
    const Interval table = block.get<AttentionSpec>().rotary->table;
    AttentionSpec& attention = block.replace<AttentionSpec>(
        mla_attention(config, at + "self_attn.", spec.width, table.size()));
    const int64_t size = attention.shape.head_dim;
    attention.rotary = {
        table, {size, size - table.size(), config["rope_interleave"].or_else(true).boolean()}};
    attention.shape.scale *= score_gain(config);
    if (i < first || i % period != 0) continue;
    ExpertsSpec& moe = block.replace<MlpSpec>(mixture(at + "mlp."));
    if (is_v3) moe.choice_bias = at + "mlp.gate.e_score_correction_bias";
    if (shared.inner > 0) moe.shared = gated_mlp(at + "mlp.shared_experts.", shared);
  }
  return spec;
}

DecoderSpec describe_v2(const Config& config) {
  require_option(config["scoring_func"], "softmax");
  require_option(config["rope_interleave"], true);
  return deepseek_like(config.defaulting({{"n_shared_experts", 2}}), false);
}

DecoderSpec describe_v3(const Config& config) {
  require_option(config["scoring_func"], "sigmoid");
  require_option(config["topk_method"], "noaux_tc");
  require_option(config["mlp_bias"], false);
  return deepseek_like(config.defaulting({{"n_shared_experts", 1},
                                          {"routed_scaling_factor", 2.5},
                                          {"n_group", 8},
                                          {"topk_group", 4},
                                          {"num_experts_per_tok", 8},
                                          {"first_k_dense_replace", 3},
                                          {"norm_topk_prob", true}}),
                       true);
}

}  // namespace

Family deepseek_v2_family() { return {{"deepseek_v2"}, "DeepseekV2", describe_v2}; }

Family deepseek_v3_family() { return {{"deepseek_v3"}, "DeepseekV3", describe_v3}; }

}  // namespace burnish
