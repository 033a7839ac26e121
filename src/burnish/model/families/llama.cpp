// Llama 1 to 3, the many models that use its class, such as SmolLM2, and those that only rename it.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  return llama_like(config.defaulting({{"max_position_embeddings", 2048}}),
                    {read_attention_biases(config), config["mlp_bias"].or_else(false).boolean()});
}

DecoderSpec describe_internlm(const Config& config) {
  const bool bias = config["bias"].or_else(true).boolean();
  // InternLM's dynamic RoPE scaling starts only past the context, so it is left out.
  const Json theta = config["rotary"]["base"].or_else(10000);
  return llama_like(config.defaulting({{"max_position_embeddings", 2048}, {"rope_theta", theta}}),
                    {{bias, bias}});
}

DecoderSpec describe_yi(const Config& config) {
  DecoderSpec spec =
      llama_like(config.defaulting({{"max_position_embeddings", 4096}, {"rms_norm_eps", 1e-5}}),
                 {.theta = 5e6});
  for (BlockSpec& block : spec.blocks) {
    block.sublayers[0].pre_norm->name = block.prefix + "ln1";
    block.sublayers[1].pre_norm->name = block.prefix + "ln2";
  }
  return spec;
}

}  // namespace

Family llama_family() { return {{"llama", "aquila"}, "Llama", describe, "AquilaModel"}; }

Family internlm_family() { return {{"internlm"}, "InternLM", describe_internlm}; }

Family yi_family() { return {{"Yi"}, "Yi", describe_yi}; }

}  // namespace burnish
