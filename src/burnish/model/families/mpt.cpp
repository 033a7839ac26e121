// MPT: ALiBi, usually no biases at all, and options that clip or normalise queries and keys.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = given.aliasing({{"hidden_size", "d_model"},
                                        {"num_attention_heads", "n_heads"},
                                        {"num_hidden_layers", "n_layers"}});
  const Json options = config["attn_config"];
  require_option(options["attn_type"], "multihead_attention");
  for (const Json& entry : {options["prefix_lm"], options["rope"]}) require_option(entry, false);
  const int64_t width = read_size(config["d_model"].or_else(2048));
  const bool bias = !config["no_bias"].or_else(true).boolean();
  const double ratio = config["expansion_ratio"].or_else(4).number(1, 64);
  const MlpSizes sizes{width, static_cast<int64_t>(ratio * static_cast<double>(width)),
                       Activation::kGelu, bias};
  AttentionShape shape = read_heads(width, config["n_heads"].or_else(16));
  shape.scale =
      static_cast<float>(options["softmax_scale"].or_else(double{shape.scale}).positive_number());
  const bool rms = config["norm_type"].or_else("").string().ends_with("rmsnorm");
  const Norms norm{rms ? NormKind::kRms : NormKind::kLayer, width,
                   read_epsilon(config["layer_norm_epsilon"].or_else(1e-5)), bias && !rms};
  DecoderSpec spec = outer_layers(
      {.blocks = "blocks.", .final_norm = "norm_f"}, norm, config["vocab_size"].or_else(50368),
      config["max_seq_len"].or_else(2048), config["tie_word_embeddings"].or_else(true));
  if (options["alibi"].or_else(true).boolean()) {
    add_slopes(shape, options["alibi_bias_max"].or_else(8).positive_number());
  } else if (config["learned_pos_emb"].or_else(true).boolean()) {
    spec.position_embedding = "transformer.wpe";
  }
  for (BlockSpec& block : add_blocks(spec, config["n_layers"].or_else(24))) {
    const std::string& at = block.prefix;
    AttentionSpec attention = fused_attention(at + "attn.Wqkv", at + "attn.out_proj",
                                              Fusing::kConcatenated, width, shape, {bias, bias});
    attention.clip = read_limit(options["clip_qkv"]);
    if (options["qk_ln"].or_else(false).boolean()) {
      attention.query_norm = norm(at + "attn.q_ln");
      attention.key_norm = norm(at + "attn.k_ln");
    }
    block.add({norm(at + "norm_1")}, attention);
    block.add({norm(at + "norm_2")}, plain_mlp(at + "ffn.up_proj", at + "ffn.down_proj", sizes));
  }
  return spec;
}

}  // namespace

Family mpt_family() { return {{"mpt"}, "Mpt", describe}; }

}  // namespace burnish
