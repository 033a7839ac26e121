// SmolLM3: Llama, without RoPE in some blocks, by default in every fourth.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

std::vector<bool> blocks_without_rope(const Config& config, int64_t count) {
  // Despite its name, the list has a 1 where a block does have RoPE.
  const Json listed = config["no_rope_layers"];
  const int64_t interval = read_block_count(config["no_rope_layer_interval"].or_else(4));
  const std::vector<int64_t> uses_rope = listed.or_else(Json::array({})).integers(0, 1);
  if (!listed.is_null() && std::ssize(uses_rope) < count) listed.reject("one entry for each block");
  std::vector<bool> no_rope;
  for (int64_t i = 0; i < count; ++i)
    no_rope.push_back(listed.is_null() ? (i + 1) % interval == 0 : uses_rope[i] == 0);
  return no_rope;
}

DecoderSpec describe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 32768},
                                          {"num_key_value_heads", 4},
                                          {"tie_word_embeddings", true}});
  DecoderSpec spec = llama_like(config, {.attention_biases = read_attention_biases(config),
                                         .mlp_bias = config["mlp_bias"].or_else(false).boolean(),
                                         .theta = 2e6});
  const std::vector<bool> no_rope = blocks_without_rope(config, std::ssize(spec.blocks));
  for (size_t i = 0; i < no_rope.size(); ++i) {
    if (no_rope[i]) spec.blocks[i].get<AttentionSpec>().rotary.reset();
  }
  if (config["use_sliding_window"].or_else(false).boolean() && !config["sliding_window"].is_null())
    apply_windows(config, spec, [&](int64_t block) { return no_rope[block]; });
  return spec;
}

}  // namespace

Family smollm3_family() { return {{"smollm3"}, "SmolLM3", describe}; }

}  // namespace burnish
