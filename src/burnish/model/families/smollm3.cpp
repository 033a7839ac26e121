// Llama, with no positions in every fourth block or so.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

std::vector<bool> blocks_without_positions(const Config& config, int64_t count) {
  // Despite its name, the list has a 1 where a block does have them.
  const Json listed = config["no_rope_layers"];
  const int64_t interval = read_block_count(config["no_rope_layer_interval"].or_else(4));
  const std::vector<int64_t> turns = listed.or_else(Json::array({})).integers(0, 1);
  if (!listed.is_null() && std::ssize(turns) < count) listed.reject("one entry for each block");
  std::vector<bool> bare;
  for (int64_t i = 0; i < count; ++i)
    bare.push_back(listed.is_null() ? (i + 1) % interval == 0 : turns[i] == 0);
  return bare;
}

DecoderSpec describe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 32768},
                                          {"num_key_value_heads", 4},
                                          {"tie_word_embeddings", true}});
  const bool bias = config["attention_bias"].or_else(false).boolean();
  DecoderSpec spec = llama_like(config, {.attention_biases = {bias, bias},
                                         .mlp_bias = config["mlp_bias"].or_else(false).boolean(),
                                         .theta = 2e6});
  const std::vector<bool> bare = blocks_without_positions(config, std::ssize(spec.blocks));
  for (size_t i = 0; i < bare.size(); ++i) {
    if (bare[i]) spec.blocks[i].attention->rotary.reset();
  }
  if (config["use_sliding_window"].or_else(false).boolean() && !config["sliding_window"].is_null())
    apply_windows(config, spec, [&](int64_t block) { return bare[block]; });
  return spec;
}

}  // namespace

Family smollm3_family() { return {{"smollm3"}, "SmolLM3", describe}; }

}  // namespace burnish
