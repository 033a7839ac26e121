// Qwen2 and 2.5: Llama, with a bias on q, k and v. Its mixture also has a shared expert.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  DecoderSpec spec = llama_like(
      config.defaulting({{"max_position_embeddings", 32768}, {"num_key_value_heads", 32}}),
      {{true, false}});
  apply_qwen_windows(config, spec);
  return spec;
}

DecoderSpec describe_moe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 32768},
                                          {"num_key_value_heads", 16},
                                          {"num_experts_per_tok", 4}});
  DecoderSpec spec = llama_like(config, {{config["qkv_bias"].or_else(true).boolean(), false}});
  if (config["use_sliding_window"].or_else(false).boolean()) {
    const int64_t end = config["max_window_layers"].or_else(28).integer(0, 4096);
    apply_windows(config, spec, [&](int64_t block) { return block % 2 == 0 && block < end; });
  }
  add_qwen_experts(config, spec, true);
  return spec;
}

}  // namespace

Family qwen2_family() { return {{"qwen2"}, "Qwen2", describe}; }

Family qwen2_moe_family() { return {{"qwen2_moe"}, "Qwen2Moe", describe_moe}; }

}  // namespace burnish
