// Muse Glimmer: Gemma's norms, gated attention, norms without weights on the embedding, queries and
// keys, and no RoPE in the blocks with full attention.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = with_activation(given, "hidden_activation", "silu")
                            .defaulting({{"max_position_embeddings", 131072},
                                         {"num_key_value_heads", 2},
                                         {"head_dim", 128},
                                         {"rms_norm_eps", 1e-5},
                                         {"sliding_window", 2048},
                                         {"final_logit_softcapping", 20}});
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .adds_one = true});
  add_output_norms(spec);
  spec.final_norm->adds_one = false;
  spec.embedding_norm = norms_of(spec)("");
  spec.logit_scale = read_multiplier(config["output_multiplier"].or_else(0.19611613513818404));
  spec.logit_cap = read_limit(config["final_logit_softcapping"]);
  const auto is_local = [&](int64_t block) {
    return (std::ssize(spec.blocks) - 1 - block) % 4 != 0;
  };
  apply_windows(config, spec, is_local);
  const Json theta = Rope::setting(config, "rope_theta").or_else(10000);
  const std::vector<Json> thetas = read_per_block(config["layer_rope_theta"], spec);
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    BlockSpec& block = spec.blocks[i];
    for (SublayerSpec& sublayer : block.sublayers)
      sublayer.output_norm->epsilon = read_epsilon(config["post_norm_eps"].or_else(1e-8));
    auto& attention = block.get<AttentionSpec>();
    attention.query_norm = attention.key_norm = norms_of(spec, attention.shape.head_dim)("");
    attention.shape.scale *= read_multiplier(config["qk_scale_factor"].or_else(3.87));
    attention.gate_layer = {attention.name() + ".gate_proj", spec.width, attention.output.inputs};
    if (thetas[i].is_null() ? !is_local(i) : thetas[i].equals(0)) {
      attention.rotary.reset();
    } else {
      require_option(thetas[i], theta);
    }
  }
  return spec;
}

}  // namespace

Family muse_glimmer_family() { return {{"muse_glimmer_text"}, "MuseGlimmerText", describe}; }

}  // namespace burnish
