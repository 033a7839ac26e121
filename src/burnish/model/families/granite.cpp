// Granite: Llama with four multipliers. Granite MoE has experts, and Granite 4 also has Mamba2 in
// most blocks.

#include "model/families/llama_parts.h"
#include "model/sublayers/mamba.h"

namespace burnish {
namespace {

DecoderSpec with_multipliers(const Config& config, bool rope = true) {
  DecoderSpec spec = llama_like(config.defaulting({{"max_position_embeddings", 2048}}),
                                {.attention_biases = read_attention_biases(config),
                                 .mlp_bias = config["mlp_bias"].or_else(false).boolean(),
                                 .rope = rope});
  spec.embedding_scale = read_multiplier(config["embedding_multiplier"]);
  spec.logit_scale = 1 / read_multiplier(config["logits_scaling"]);
  for (BlockSpec& block : spec.blocks) {
    block.get<AttentionSpec>().shape.scale = read_multiplier(config["attention_multiplier"]);
    for (SublayerSpec& sublayer : block.sublayers)
      sublayer.multiplier = read_multiplier(config["residual_multiplier"]);
  }
  return spec;
}

// Without routed experts, the shared expert is the block's MLP.
DecoderSpec with_experts(const Config& given, DecoderSpec spec) {
  const Config config = given.defaulting({{"num_local_experts", 8}, {"num_experts_per_tok", 2}});
  const auto shared = [&](const BlockSpec& block) {
    const std::string at = block.prefix + "shared_mlp.";
    return fused_mlp(at + "input_linear", at + "output_linear",
                     mlp_sizes(config, "shared_intermediate_size"));
  };
  if (config["num_local_experts"].equals(0)) {
    for (BlockSpec& block : spec.blocks) block.get<MlpSpec>() = shared(block);
    return spec;
  }
  Mixture mixture(config, spec, {"num_local_experts"}, "intermediate_size");
  mixture.rule.normalizes = true;
  const std::string router = config.has_tensor(".router.weight") ? "router" : "router.layer";
  for (BlockSpec& block : spec.blocks) {
    ExpertsSpec& experts =
        block.replace<MlpSpec>(mixture(block.prefix + "block_sparse_moe.", router.c_str()));
    if (!config["shared_intermediate_size"].or_else(0).equals(0)) experts.shared = shared(block);
  }
  return spec;
}

DecoderSpec describe(const Config& config) { return with_multipliers(config); }

DecoderSpec describe_moe(const Config& config) {
  return with_experts(config, with_multipliers(config));
}

MambaSpec mamba_of(const Json& config, const BlockSpec& block) {
  const NormSpec& norm = *block.sublayers[0].pre_norm;
  const int64_t inner = norm.width * config["mamba_expand"].or_else(2).integer(1, 64);
  const Json heads = config["mamba_n_heads"].or_else(128);
  if (inner % read_size(heads) != 0) heads.reject("a divisor of mamba_expand * hidden_size");
  const RecurrenceShape shape =
      read_mamba_shape(config["mamba_n_groups"].or_else(1), heads,
                       config["mamba_d_state"].or_else(256), inner / read_size(heads));
  MambaSpec mamba(block.prefix + "mamba.", norm, shape,
                  config["mamba_d_conv"].or_else(4).integer(2, 64), 1);
  mamba.convolution.bias = config["mamba_conv_bias"].or_else(true).boolean();
  mamba.projection.bias = mamba.output.bias = config["mamba_proj_bias"].or_else(false).boolean();
  return mamba;
}

DecoderSpec describe_hybrid(const Config& given) {
  const Config config = given.aliasing({{"layers_block_type", "layer_types"}})
                            .defaulting({{"shared_intermediate_size", 1024}});
  require_option(config["hidden_act"], "silu");
  require_hybrid_options(config);
  DecoderSpec spec = with_multipliers(config, config["position_embedding_type"].equals("rope"));
  const std::vector<Json> types = read_per_block(config["layer_types"], spec);
  for (size_t i = 0; i < types.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    if (require_choice(types[i].or_else("mamba"),
                       {"mamba", "linear_attention", "attention", "full_attention"}) < 2)
      block.replace<AttentionSpec>(mamba_of(config, block));
  }
  return with_experts(config, std::move(spec));
}

}  // namespace

Family granite_family() { return {{"granite"}, "Granite", describe}; }

Family granitemoe_family() {
  return {{"granitemoe", "granitemoeshared"}, "GraniteMoe", describe_moe};
}

Family granitemoehybrid_family() {
  return {{"granitemoehybrid"}, "GraniteMoeHybrid", describe_hybrid, "", {"layer_types"}};
}

}  // namespace burnish
