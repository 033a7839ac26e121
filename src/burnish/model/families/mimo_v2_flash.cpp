// MiMo-V2-Flash: values that are narrower than keys, sliding blocks with sinks and twice the KV
// heads, and sigmoid routing. The published configs have other keys than transformers' class.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

void describe_attention(const Config& config, DecoderSpec& spec) {
  const std::vector<Json> pattern = read_per_block(config["hybrid_layer_pattern"], spec);
  // transformers adds the query's own key to a window that is given under the published name.
  const Json published = config["sliding_window_size"];
  apply_windows(
      published.is_null() ? config : config.setting("sliding_window", read_size(published) + 1),
      spec, [&](int64_t i) {
        return pattern[i].is_null() ? i != 0 && (i + 1) % 6 != 0 : pattern[i].equals(1);
      });
  const int64_t kv_heads = read_size(config["num_key_value_heads"]);
  require_option(config["swa_num_key_value_heads"], 2 * kv_heads);
  const std::string sinks = config.spelling(".self_attn.", {"sinks", "attention_sink_bias"});
  for (BlockSpec& block : spec.blocks) {
    const bool slides = block.get<AttentionSpec>().shape.window > 0;
    const AttentionShape shape =
        read_heads(spec.width, config["num_attention_heads"],
                   config["num_key_value_heads"].holding(slides ? 2 * kv_heads : kv_heads),
                   config["head_dim"]);
    AttentionSpec& attention = resize_attention(block, shape);
    const int64_t size = require_size(config["v_head_dim"], 1, shape.head_dim);
    attention.values.run = attention.projections[2].outputs = shape.kv_heads * size;
    attention.output.inputs = shape.heads * size;
    attention.value_scale = read_multiplier(config["attention_value_scale"]);
    if (slides) attention.sinks = attention.name() + "." + sinks;
  }
}

DecoderSpec describe(const Config& given) {
  const Config config =
      given.defaulting({{"max_position_embeddings", 131072},
                        {"num_key_value_heads", 4},
                        {"head_dim", 192},
                        {"v_head_dim", 128},
                        {"sliding_window", 129},
                        {"rms_norm_eps", given["layernorm_epsilon"].or_else(1e-5)},
                        {"attention_value_scale", 0.707},
                        {"num_experts_per_tok", 8}});
  for (const std::string key : {"num_attention_heads", "head_dim", "v_head_dim"})
    require_option(config["swa_" + key], config[key]);
  require_option(config["add_swa_attention_sink_bias"], true);
  require_option(config["add_full_attention_sink_bias"], false);
  require_option(config["rope_scaling"], Json());
  DecoderSpec spec = llama_like(
      config, {.attention_biases = {read_attention_biases(config).inner}, .rope = false});
  describe_attention(config, spec);
  const Json share = config["partial_rotary_factor"].or_else(0.334);
  add_ropes_by_type(config, spec, plain_rope(config["rope_theta"].or_else(5e6), share),
                    plain_rope(config["swa_rope_theta"].or_else(10000), share));
  std::vector<bool> sparse = read_sparse_blocks(config, spec, 1);
  if (config["moe_layer_freq"].is_array()) {
    const std::vector<Json> listed = read_per_block(config["moe_layer_freq"], spec);
    for (size_t i = 0; i < sparse.size(); ++i) sparse[i] = listed[i].equals(1);
  }
  deepseek_mixture(config.setting("n_shared_experts", 0), spec).add_to(spec, sparse);
  return spec;
}

}  // namespace

// The published configs repeat their window as `attention_chunk_size`, which no runtime applies.
Family mimo_v2_flash_family() {
  return {{"mimo_v2_flash"}, "MiMoV2Flash", describe, "", {"attention_chunk_size"}};
}

}  // namespace burnish
