// Llama, with an RMS norm on each query and key head, and with or without experts.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec with_head_norms(const Config& config) {
  require_option(config["qk_norm"], true);
  DecoderSpec spec = llama_like(config.defaulting({{"max_position_embeddings", 32768}}),
                                {read_attention_biases(config)});
  add_head_norms(spec);
  return spec;
}

DecoderSpec describe(const Config& config) {
  DecoderSpec spec =
      with_head_norms(config.defaulting({{"num_key_value_heads", 32}, {"head_dim", 128}}));
  apply_qwen_windows(config, spec);
  return spec;
}

DecoderSpec describe_moe(const Config& given) {
  const Config config = given.defaulting({{"num_key_value_heads", 4}, {"num_experts_per_tok", 8}});
  DecoderSpec spec = with_head_norms(config);
  require_option(config["shared_expert_intermediate_size"], 0);  // Only vLLM builds one.
  apply_qwen_windows(config.with("max_window_layers", 0).without("layer_types"), spec);
  add_qwen_experts(config, spec, false);
  return spec;
}

}  // namespace

Family qwen3_family() { return {{"qwen3"}, "Qwen3", describe}; }

Family qwen3_moe_family() { return {{"qwen3_moe"}, "Qwen3Moe", describe_moe}; }

}  // namespace burnish
