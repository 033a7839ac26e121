// OPT: learned positions and ReLU. The 350M normalises after each residual addition, and has a
// narrow embedding.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  require_option(config["layer_norm_elementwise_affine"], true);
  const int64_t width = read_size(config["hidden_size"]);
  const int64_t narrow = read_size(config["word_embed_proj_dim"].or_else(width));
  const int64_t vocabulary = read_size(config["vocab_size"]);
  const bool bias = config["enable_bias"].or_else(true).boolean();
  const bool before = config["do_layer_norm_before"].or_else(true).boolean();
  const MlpSizes sizes{width, read_size(config["ffn_dim"]),
                       read_activation(config["activation_function"].or_else("relu")), bias};
  const AttentionShape shape = read_heads(width, config["num_attention_heads"]);
  const Norms norm{NormKind::kLayer, width, 1e-5F};
  const auto residual = [&](const std::string& name) {
    return before ? Residual{.pre_norm = norm(name)} : Residual{.post_norm = norm(name)};
  };
  DecoderSpec spec{.vocabulary = vocabulary,
                   .width = width,
                   .context = read_context(config["max_position_embeddings"].or_else(2048)),
                   .base_prefix = "model.",
                   .block_prefix = "model.decoder.layers.",
                   .embedding = "model.decoder.embed_tokens",
                   .position_embedding = "model.decoder.embed_positions",
                   .first_position = 2,
                   .head = LinearSpec{"lm_head", narrow, vocabulary},
                   .tied = config["tie_word_embeddings"].or_else(true).boolean()};
  if (before && !config["_remove_final_layer_norm"].or_else(false).boolean())
    spec.final_norm = norm("model.decoder.final_layer_norm");
  if (narrow != width) {
    spec.widening = {"model.decoder.project_in", narrow, width};
    spec.narrowing = {"model.decoder.project_out", width, narrow};
  }
  for (const int64_t count = read_block_count(config["num_hidden_layers"]);
       std::ssize(spec.blocks) < count;) {
    const std::string at = spec.block_name();
    BlockSpec& block = spec.blocks.emplace_back();
    block.add(residual(at + "self_attn_layer_norm"),
              separate_attention(at + "self_attn.", "out_proj", width, shape, {bias, bias}));
    block.add(residual(at + "final_layer_norm"), plain_mlp(at + "fc1", at + "fc2", sizes));
  }
  return spec;
}

}  // namespace

Family opt_family() { return {{"opt"}, "OPT", describe}; }

}  // namespace burnish
