// Llama 4: chunked attention with RoPE, full attention without it, and experts whose inputs are
// weighted.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

void describe_attention(const Config& config, DecoderSpec& spec) {
  const Json listed = config["no_rope_layers"];  // Despite its name, 1 means RoPE.
  const std::vector<Json> uses_rope = read_per_block(listed.is_empty() ? Json() : listed, spec);
  const int64_t interval = read_block_count(config["no_rope_layer_interval"].or_else(4));
  const auto has_rope = [&](int64_t i) {
    return uses_rope[i].is_null() ? (i + 1) % interval != 0 : uses_rope[i].integer(0, 1) == 1;
  };
  const std::vector<bool> chunked = read_layer_types(config, spec, "chunked_attention", has_rope);
  const bool normalizes = config["use_qk_norm"].or_else(true).boolean();
  // The norms follow RoPE, and may precede it only if it keeps the lengths of the heads.
  if (normalizes)
    require_choice(Rope::setting(config, "rope_type")
                       .or_else(Rope::setting(config, "type"))
                       .or_else("default"),
                   {"default", "llama3", "linear"});
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    auto& attention = spec.blocks[i].get<AttentionSpec>();
    if (const Json size = config["attention_chunk_size"]; chunked[i] && !size.is_null())
      attention.chunk = read_context(size);
    if (has_rope(i)) {
      attention.rotary->shape.interleaved = true;
      if (normalizes)
        attention.query_norm = attention.key_norm = norms_of(spec, attention.shape.head_dim)("");
      continue;
    }
    attention.rotary.reset();
    // Early configs give this switch as a number.
    if (const Json tunes = config["attn_temperature_tuning"];
        !tunes.equals(false) && !tunes.equals(0)) {
      attention.query_scaling = {read_limit(config["attn_scale"].or_else(0.1)),
                                 read_context(config["floor_scale"].or_else(8192)), 1};
    }
  }
}

DecoderSpec describe(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 131072},
                                          {"num_key_value_heads", 8},
                                          {"head_dim", 128},
                                          {"rms_norm_eps", 1e-5},
                                          {"attention_chunk_size", 8192},
                                          {"num_local_experts", 16},
                                          {"num_experts_per_tok", 1},
                                          {"intermediate_size_mlp", 16384}});
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .theta = 5e5});
  describe_attention(config, spec);
  for (BlockSpec& block : spec.blocks)
    block.get<MlpSpec>() =
        gated_mlp(block.prefix + "feed_forward.", mlp_sizes(config, "intermediate_size_mlp"));
  // A dense model, such as Llama Guard 4, has a step of 0.
  const int64_t step = config["interleave_moe_layer_step"].or_else(1).integer(0, kMaxBlocks);
  const std::vector<int64_t> listed =
      read_block_numbers(config["moe_layers"].or_else(Json::array({})));
  std::vector<bool> sparse;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i)
    sparse.push_back(config["moe_layers"].is_null() ? step > 0 && (i + 1) % step == 0
                                                    : std::ranges::count(listed, i) > 0);
  if (std::ranges::count(sparse, true) == 0) return spec;
  Mixture mixture(config, spec, {"num_local_experts"}, "intermediate_size");
  mixture.rule.scoring = RoutingRule::kSigmoid;
  mixture.rule.weights_inputs = true;
  mixture.shared_module = "shared_expert.";
  mixture.shared_inner = mixture.sizes.inner;
  mixture.add_to(spec, sparse, "feed_forward.", "router");
  return spec;
}

}  // namespace

Family llama4_family() {
  return {{"llama4_text"}, "Llama4Text", describe, "", {"attention_chunk_size"}};
}

}  // namespace burnish
