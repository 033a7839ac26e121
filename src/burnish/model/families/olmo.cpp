// OLMo 2 and 3: norms after the sublayers and not before them, and across all the query and key
// heads.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec olmo_like(const Config& config, bool rope) {
  DecoderSpec spec =
      llama_like(config.defaulting({{"max_position_embeddings", 2048}, {"rms_norm_eps", 1e-5}}),
                 {.attention_biases = read_attention_biases(config), .rope = rope});
  add_head_norms(spec, /*across_heads=*/true);
  add_output_norms(spec);
  for (BlockSpec& block : spec.blocks) {
    for (SublayerSpec& sublayer : block.sublayers) sublayer.pre_norm.reset();
  }
  return spec;
}

DecoderSpec describe_olmo2(const Config& config) { return olmo_like(config, true); }

// `rope_scaling` applies only to the blocks with full attention.
DecoderSpec describe_olmo3(const Config& config) {
  DecoderSpec spec = olmo_like(config, false);
  apply_windows(config, spec, [](int64_t block) { return (block + 1) % 4 != 0; });
  // transformers gives any other base only to the full blocks, and vLLM gives it to all.
  require_option(config["rope_theta"], 500000);
  require_option(config["partial_rotary_factor"], 1);
  require_option(config["rope_parameters"]["rope_type"], Json());
  const Json plain = plain_rope(500000);
  add_ropes_by_type(with_scaling_of_full_blocks(config, plain), spec, plain, plain);
  return spec;
}

}  // namespace

Family olmo2_family() { return {{"olmo2"}, "Olmo2", describe_olmo2}; }

Family olmo3_family() { return {{"olmo3"}, "Olmo3", describe_olmo3}; }

}  // namespace burnish
