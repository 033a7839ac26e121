// gpt-oss: attention sinks, alternating sliding windows, and experts with biases and clamping.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

Config with_default_rope(const Config& config) {
  if (!config["rope_parameters"].is_null()) return config;
  const Json yarn = Json::object({{"rope_type", "yarn"},
                                  {"factor", 32},
                                  {"truncate", false},
                                  {"original_max_position_embeddings", 4096}});
  return {config.with("rope_parameters", yarn), config.has_tensor};
}

DecoderSpec describe(const Config& given) {
  const Config config = with_default_rope(given).defaulting({{"max_position_embeddings", 131072},
                                                             {"num_key_value_heads", 8},
                                                             {"head_dim", 64},
                                                             {"rms_norm_eps", 1e-5},
                                                             {"sliding_window", 128},
                                                             {"num_experts_per_tok", 4}});
  require_option(config["swiglu_alpha"], 1.702);
  DecoderSpec spec = llama_like(
      config, {.attention_biases = read_attention_biases(config, true), .theta = 150000});
  apply_windows(config, spec, [](int64_t block) { return block % 2 == 0; });
  const float limit = read_limit(config["swiglu_limit"].or_else(7));
  Mixture mixture(config, spec, {"num_local_experts", "num_experts"}, "intermediate_size");
  mixture.rule.normalizes = true;
  mixture.sizes.activation = {Activation::kCappedSwish, limit};
  mixture.sizes.bias = true;
  for (BlockSpec& block : spec.blocks) {
    block.get<AttentionSpec>().sinks = block.prefix + "self_attn.sinks";
    ExpertsSpec& moe = block.replace<MlpSpec>(mixture(block.prefix + "mlp.", "router"));
    for (MlpSpec& expert : moe.experts) expert.up_activation = {Activation::kClamp, limit, 1};
  }
  return spec;
}

}  // namespace

Family gpt_oss_family() { return {{"gpt_oss"}, "GptOss", describe}; }

}  // namespace burnish
