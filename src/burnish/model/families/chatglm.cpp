// ChatGLM 2 and 3, and GLM-4 as first published: fused layers, and interleaved RoPE on half of each
// head.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  for (const char* key : {"apply_residual_connection_post_layernorm", "position_encoding_2d"})
    require_option(config[key], false);
  require_option(config["original_rope"], true);
  const int64_t width = read_size(config["hidden_size"]);
  const bool bias = config["add_bias_linear"].or_else(false).boolean();
  const Biases biases{bias || config["add_qkv_bias"].or_else(false).boolean(), bias};
  const MlpSizes sizes{width, read_size(config["ffn_hidden_size"]), Activation::kSilu, bias};
  const bool multi_query = config["multi_query_attention"].or_else(false).boolean();
  const AttentionShape shape =
      read_heads(width, config["num_attention_heads"],
                 multi_query ? config["multi_query_group_num"] : Json(), config["kv_channels"]);
  const Norms norm{config["rmsnorm"].or_else(true).boolean() ? NormKind::kRms : NormKind::kLayer,
                   width, read_epsilon(config["layernorm_epsilon"].or_else(1e-5))};
  const OuterNames names{.blocks = "encoder.layers.",
                         .embedding = "embedding.word_embeddings",
                         .final_norm = "encoder.final_layernorm",
                         .head = "transformer.output_layer"};
  DecoderSpec spec =
      outer_layers(names, norm, config["padded_vocab_size"], config["seq_length"].or_else(2048),
                   config["tie_word_embeddings"].or_else(false));
  if (!config["post_layer_norm"].or_else(true).boolean()) spec.final_norm.reset();
  for (BlockSpec& block : add_blocks(spec, config["num_layers"])) {
    const std::string& at = block.prefix;
    block.add({norm(at + "input_layernorm")},
              fused_attention(at + "self_attention.query_key_value", at + "self_attention.dense",
                              multi_query ? Fusing::kConcatenated : Fusing::kByKvHead, width, shape,
                              biases));
    block.add({norm(at + "post_attention_layernorm")},
              fused_mlp(at + "mlp.dense_h_to_4h", at + "mlp.dense_4h_to_h", sizes));
  }
  const double theta = 10000 * config["rope_ratio"].or_else(1).positive_number();
  add_rope(spec, {Json(), read_rotary_width(0.5, shape.head_dim), spec.context, theta},
           {shape.head_dim, 0, /*interleaved=*/true});
  return spec;
}

}  // namespace

Family chatglm_family() { return {{"chatglm"}, "ChatGLM", describe, "ChatGLMModel"}; }

}  // namespace burnish
