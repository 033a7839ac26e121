// Nemotron-H and Nemotron 3: each block has one sublayer, which is Mamba2, attention without RoPE,
// an MLP without a gate, or a mixture of such MLPs.

#include "model/families/deepseek_parts.h"
#include "model/sublayers/mamba.h"

namespace burnish {
namespace {

// Returns a letter for each block, as in `hybrid_override_pattern`.
std::string read_pattern(const Json& config) {
  const Json types = config["layer_types"].or_else(config["layers_block_type"]);
  const Json given = types.or_else(config["hybrid_override_pattern"]).or_else("ME*-");
  std::string pattern = given.is_string() ? given.string() : "";
  for (const Json& type : types.or_else(Json::array({})).items())
    pattern += "MM**E-"[require_choice(
        type, {"linear_attention", "mamba", "full_attention", "attention", "moe", "mlp"})];
  if (pattern.find_first_not_of("M*E-") != std::string::npos) given.reject("only M, *, E and -");
  return pattern;
}

MambaSpec mamba_of(const Json& config, const std::string& at, const NormSpec& norm) {
  require_option(config["mamba_hidden_act"], "silu");
  const RecurrenceShape shape =
      read_mamba_shape(config["n_groups"].or_else(8), config["mamba_num_heads"].or_else(128),
                       config["ssm_state_size"].or_else(128), config["mamba_head_dim"].or_else(64));
  MambaSpec mamba(at, norm, shape, config["conv_kernel"].or_else(4).integer(2, 64),
                  shape.key_heads);
  mamba.convolution.bias = config["use_conv_bias"].or_else(true).boolean();
  mamba.projection.bias = mamba.output.bias = config["use_bias"].or_else(false).boolean();
  return mamba;
}

MlpSpec mlp_of(const std::string& at, const MlpSizes& sizes) {
  return plain_mlp(at + "up_proj", at + "down_proj", sizes);
}

ExpertsSpec experts_of(const Config& config, DecoderSpec& spec, const std::string& at) {
  const Mixture mixture = deepseek_mixture(config, spec);
  ExpertsSpec experts = mixture(at);
  experts.shared =
      mlp_of(at + "shared_experts.", mlp_sizes(config, "moe_shared_expert_intermediate_size"));
  MlpSizes sizes = mixture.sizes;
  if (!config["moe_latent_size"].is_null()) {
    sizes.width = read_size(config["moe_latent_size"]);
    experts.latent.emplace();
    experts.latent->down = {at + "fc1_latent_proj", spec.width, sizes.width};
    experts.latent->up = {at + "fc2_latent_proj", sizes.width, spec.width};
  }
  for (int64_t i = 0; i < mixture.count; ++i)
    experts.experts[i] = mlp_of(fmt::format("{}.{}.", experts.name, i), sizes);
  return experts;
}

DecoderSpec describe(const Config& given) {
  const Config config = with_activation(given, "mlp_hidden_act", "relu2")
                            .aliasing({{"mamba_n_groups", "n_groups"},
                                       {"mamba_d_conv", "conv_kernel"},
                                       {"mamba_conv_bias", "use_conv_bias"}})
                            .defaulting({{"num_experts_per_tok", 2},
                                         {"head_dim", given["attention_head_dim"].or_else(128)}});
  require_hybrid_options(config);
  const std::string outer = config.has_tensor("language_model.") ? "language_model." : "";
  const std::string base = outer + config.spelling(outer, {"model.layers.", "backbone.layers."});
  const Norms norm{NormKind::kRms, read_size(config["hidden_size"]),
                   read_epsilon(config["layer_norm_epsilon"].or_else(1e-5))};
  DecoderSpec spec = outer_layers(
      {base.substr(0, base.rfind("layers.")), "layers.",
       config.has_tensor(".embedding.") ? "embedding" : "embeddings", "norm_f", outer + "lm_head"},
      norm, config["vocab_size"], config["max_position_embeddings"].or_else(4096),
      config["tie_word_embeddings"].or_else(false));
  const std::string pattern = read_pattern(config);
  add_blocks(spec, config["num_hidden_layers"].holding(std::ssize(pattern)));
  for (size_t i = 0; i < pattern.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    const std::string at = block.prefix + "mixer.";
    const Residual residual{norm(block.prefix + "norm")};
    if (pattern[i] == 'M') block.add(residual, mamba_of(config, at, *residual.pre_norm));
    if (pattern[i] == 'E') block.add(residual, experts_of(config, spec, at));
    if (pattern[i] == '-') {
      MlpSizes sizes = mlp_sizes(config, "intermediate_size");
      sizes.bias = config["mlp_bias"].or_else(false).boolean();
      block.add(residual, mlp_of(at, sizes));
    }
    if (pattern[i] != '*') continue;
    const AttentionShape shape =
        read_heads(spec.width, config["num_attention_heads"],
                   config["num_key_value_heads"].or_else(8), config["head_dim"]);
    block.add(residual, separate_attention(at, "o_proj", spec.width, shape, {}));
  }
  return spec;
}

}  // namespace

Family nemotron_h_family() { return {{"nemotron_h"}, "NemotronH", describe, "", {"layer_types"}}; }

}  // namespace burnish
