// GPT-2: layer norms, learned positions, one layer for q, k and v, and [in, out] weights.
// GPT-BigCode stores them [out, in], and may have a single KV head.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec gpt2_like(const Json& config, Fusing fusing, const Json& kv_heads) {
  require_option(config["add_cross_attention"], false);
  const int64_t width = read_size(config["n_embd"].or_else(768));
  const MlpSizes sizes{width, read_size(config["n_inner"].or_else(4 * width)),
                       read_activation(config["activation_function"].or_else("gelu_new")), true};
  AttentionShape shape = read_heads(width, config["n_head"].or_else(12), kv_heads);
  if (!config["scale_attn_weights"].or_else(true).boolean()) shape.scale = 1;
  const Norms norm{NormKind::kLayer, width,
                   read_epsilon(config["layer_norm_epsilon"].or_else(1e-5))};
  DecoderSpec spec = outer_layers({}, norm, config["vocab_size"].or_else(50257),
                                  config["n_positions"].or_else(1024),
                                  config["tie_word_embeddings"].or_else(true));
  spec.position_embedding = "transformer.wpe";
  for (BlockSpec& block : add_blocks(spec, config["n_layer"].or_else(12))) {
    const std::string& at = block.prefix;
    block.add({norm(at + "ln_1")}, fused_attention(at + "attn.c_attn", at + "attn.c_proj", fusing,
                                                   width, shape, {true, true}));
    block.add({norm(at + "ln_2")}, plain_mlp(at + "mlp.c_fc", at + "mlp.c_proj", sizes));
  }
  return spec;
}

DecoderSpec describe(const Config& config) {
  DecoderSpec spec = gpt2_like(with_gpt2_aliases(config), Fusing::kConcatenated, {});
  const bool by_depth = config["scale_attn_by_inverse_layer_idx"].or_else(false).boolean();
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    auto& attention = spec.blocks[i].get<AttentionSpec>();
    auto& mlp = spec.blocks[i].get<MlpSpec>();
    if (by_depth) attention.shape.scale /= static_cast<float>(i + 1);
    for (LinearSpec* linear :
         {attention.projections.data(), &attention.output, mlp.projections.data(), &mlp.output})
      linear->transposed = true;
  }
  return spec;
}

DecoderSpec describe_bigcode(const Config& config) {
  return gpt2_like(with_gpt2_aliases(config), Fusing::kByKvHead,
                   config["multi_query"].or_else(true).boolean() ? Json(1) : Json());
}

}  // namespace

Family gpt2_family() { return {{"gpt2"}, "GPT2", describe}; }

Family gpt_bigcode_family() { return {{"gpt_bigcode"}, "GPTBigCode", describe_bigcode}; }

}  // namespace burnish
