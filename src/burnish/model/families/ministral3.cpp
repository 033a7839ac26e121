// Ministral 3 and Mistral 4, which scale their queries by position. Mistral 4 is DeepSeek V3 with
// softmax routing.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

Config with_default_yarn(const Config& config, double theta, int64_t factor, int64_t original) {
  if (!config["rope_parameters"].is_null()) return config;
  return config.setting("rope_parameters",
                        Json::object({{"rope_type", "yarn"},
                                      {"rope_theta", theta},
                                      {"factor", factor},
                                      {"original_max_position_embeddings", original},
                                      {"mscale", 1},
                                      {"mscale_all_dim", 1},
                                      {"llama_4_scaling_beta", 0.1}}));
}

// transformers reads the RoPE settings, and vLLM a section of its own.
void scale_queries(const Json& config, DecoderSpec& spec) {
  const char* const period_key = "original_max_position_embeddings";
  const Json beta = Rope::setting(config, "llama_4_scaling_beta").or_else(0);
  const Json period = config[period_key].or_else(Rope::setting(config, period_key));
  require_option(config["llama_4_scaling"]["beta"], beta);
  if (beta.equals(0)) return;
  require_option(config["llama_4_scaling"][period_key], period);
  for (BlockSpec& block : spec.blocks)
    block.get<AttentionSpec>().query_scaling = {read_limit(beta), read_context(period)};
}

DecoderSpec describe_ministral3(const Config& given) {
  const Config config = with_default_yarn(given, 1e6, 16, 16384)
                            .defaulting({{"max_position_embeddings", 262144},
                                         {"num_key_value_heads", 8},
                                         {"head_dim", 128},
                                         {"rms_norm_eps", 1e-5}});
  DecoderSpec spec = llama_like(config);
  for (BlockSpec& block : spec.blocks)
    block.get<AttentionSpec>().shape.window = read_window(config, 0);
  scale_queries(config, spec);
  return spec;
}

DecoderSpec describe_mistral4(const Config& given) {
  Config config = with_default_yarn(given, 1e4, 128, 8192)
                      .defaulting({{"max_position_embeddings", 1048576},
                                   {"q_lora_rank", 1024},
                                   {"kv_lora_rank", 256},
                                   {"qk_nope_head_dim", 64},
                                   {"num_experts_per_tok", 4}});
  // The factor only repeats `qk_rope_head_dim`.
  config =
      config.setting("rope_parameters", config["rope_parameters"].without("partial_rotary_factor"))
          .dropping({"partial_rotary_factor"});
  require_option(config["scoring_func"], "softmax");
  DecoderSpec spec = mla_model(config);
  scale_queries(config, spec);
  Mixture mixture = deepseek_mixture(config.dropping({"scoring_func"}), spec);
  mixture.rule.scoring = RoutingRule::kSoftmax;
  mixture.choice_bias.clear();
  mixture.add_to(spec, deepseek_sparse_blocks(config, spec));
  return spec;
}

}  // namespace

Family ministral3_family() {
  return {{"ministral3"}, "Ministral3", describe_ministral3, "", {"llama_4_scaling"}};
}

Family mistral4_family() {
  return {{"mistral4"}, "Mistral4", describe_mistral4, "", {"llama_4_scaling"}};
}

}  // namespace burnish
