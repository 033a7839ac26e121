// OPT: learned positions and ReLU. The 350M normalises after each residual addition, and has a
// narrow embedding.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  require_option(config["layer_norm_elementwise_affine"], true);
  const int64_t width = read_size(config["hidden_size"]);
  const int64_t narrow = read_size(config["word_embed_proj_dim"].or_else(width));
  const bool bias = config["enable_bias"].or_else(true).boolean();
  const bool before = config["do_layer_norm_before"].or_else(true).boolean();
  const MlpSizes sizes{width, read_size(config["ffn_dim"]),
                       read_activation(config["activation_function"].or_else("relu")), bias};
  const AttentionShape shape = read_heads(width, config["num_attention_heads"]);
  const Norms norm{NormKind::kLayer, width, 1e-5F};
  const auto residual = [&](const std::string& name) {
    return before ? Residual{.pre_norm = norm(name)} : Residual{.post_norm = norm(name)};
  };
  DecoderSpec spec = outer_layers(
      {"model.", "decoder.layers.", "decoder.embed_tokens", "decoder.final_layer_norm"}, norm,
      config["vocab_size"], config["max_position_embeddings"].or_else(2048),
      config["tie_word_embeddings"].or_else(true));
  spec.position_embedding = "model.decoder.embed_positions";
  spec.first_position = 2;
  spec.head.inputs = narrow;
  if (!before || config["_remove_final_layer_norm"].or_else(false).boolean())
    spec.final_norm.reset();
  if (narrow != width) {
    spec.widening = {"model.decoder.project_in", narrow, width};
    spec.narrowing = {"model.decoder.project_out", width, narrow};
  }
  for (BlockSpec& block : add_blocks(spec, config["num_hidden_layers"])) {
    const std::string& at = block.prefix;
    block.add(residual(at + "self_attn_layer_norm"),
              separate_attention(at + "self_attn.", "out_proj", width, shape, {bias, bias}));
    block.add(residual(at + "final_layer_norm"), plain_mlp(at + "fc1", at + "fc2", sizes));
  }
  return spec;
}

}  // namespace

Family opt_family() { return {{"opt"}, "OPT", describe}; }

}  // namespace burnish
