// Llama, with an optional sliding window in every block; and Mixtral, which has experts.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec with_window(const Config& config, double theta, int64_t window) {
  DecoderSpec spec = llama_like(
      config.defaulting({{"max_position_embeddings", 131072}, {"num_key_value_heads", 8}}),
      {.theta = theta});
  for (BlockSpec& block : spec.blocks)
    block.get<AttentionSpec>().shape.window = read_window(config, window);
  return spec;
}

// transformers loads a config that has `layer_types` as Ministral, whose blocks may differ.
DecoderSpec describe(const Config& config) {
  DecoderSpec spec = with_window(config, 10000, 4096);
  apply_windows(config, spec, [](int64_t /*block*/) { return true; });
  spec.attention_class = config.contains("layer_types") ? "MinistralAttention" : "MistralAttention";
  return spec;
}

DecoderSpec describe_mixtral(const Config& given) {
  const Config config = given.defaulting({{"rms_norm_eps", 1e-5}, {"num_experts_per_tok", 2}});
  DecoderSpec spec = with_window(config, 1e6, 0);
  Mixture mixture(config, spec, {"num_local_experts", "num_experts"}, "intermediate_size");
  mixture.rule.normalizes = true;
  // The names are those that Mistral published, those of transformers 5, or a mix of both, which
  // llm-compressor saves.
  if (!config.has_tensor(".gate_proj")) mixture.names = {"w1", "w3", "w2"};
  const char* module = config.has_tensor(".mlp.") ? "mlp." : "block_sparse_moe.";
  for (BlockSpec& block : spec.blocks) block.replace<MlpSpec>(mixture(block.prefix + module));
  return spec;
}

}  // namespace

Family mistral_family() { return {{"mistral"}, "", describe}; }

Family mixtral_family() { return {{"mixtral"}, "Mixtral", describe_mixtral}; }

}  // namespace burnish
