// GPT-NeoX and Pythia: QKV fused head by head, and usually attention in parallel with the MLP.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  // At the top level, transformers reads only the older names of these keys.
  const Json config = given.without("rope_theta").without("partial_rotary_factor");
  const int64_t width = read_size(config["hidden_size"]);
  const MlpSizes sizes{width, read_size(config["intermediate_size"]),
                       read_activation(config["hidden_act"].or_else("gelu")), true};
  const AttentionShape shape = read_heads(width, config["num_attention_heads"]);
  require_option(config["head_dim"], shape.head_dim);
  const Norms norm{NormKind::kLayer, width, read_epsilon(config["layer_norm_eps"].or_else(1e-5))};
  const OuterNames names{"gpt_neox.", "layers.", "embed_in", "final_layer_norm",
                         given.has_tensor("lm_head.") ? "lm_head" : "embed_out"};
  DecoderSpec spec = outer_layers(names, norm, config["vocab_size"],
                                  config["max_position_embeddings"].or_else(2048),
                                  config["tie_word_embeddings"].or_else(false));
  for (BlockSpec& block : add_blocks(spec, config["num_hidden_layers"])) {
    const std::string& at = block.prefix;
    block.add(
        {norm(at + "input_layernorm")},
        fused_attention(at + "attention.query_key_value", at + "attention.dense", Fusing::kByKvHead,
                        width, shape, read_attention_biases(config, true)));
    block.add({.pre_norm = norm(at + "post_attention_layernorm"),
               .parallel = config["use_parallel_residual"].or_else(true).boolean()},
              plain_mlp(at + "mlp.dense_h_to_4h", at + "mlp.dense_4h_to_h", sizes));
  }
  const Json share =
      Rope::setting(config, "partial_rotary_factor").or_else(config["rotary_pct"]).or_else(0.25);
  const double theta = config["rotary_emb_base"].or_else(10000).positive_number();
  add_rope(spec, {config, read_rotary_width(share, shape.head_dim), spec.context, theta},
           {shape.head_dim});
  return spec;
}

}  // namespace

Family gpt_neox_family() { return {{"gpt_neox"}, "GPTNeoX", describe}; }

}  // namespace burnish
