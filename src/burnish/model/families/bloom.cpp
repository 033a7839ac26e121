// BLOOM has ALiBi and a norm on its embedding. Falcon keeps its names, but usually has RoPE,
// shared KV heads, and attention in parallel with the MLP.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec bloom_like(const Json& config, const AttentionShape& shape, const MlpSizes& sizes) {
  require_option(config["apply_residual_connection_post_layernorm"], false);
  const int64_t width = sizes.width;
  const Norms norm{NormKind::kLayer, width,
                   read_epsilon(config["layer_norm_epsilon"].or_else(1e-5))};
  DecoderSpec spec =
      outer_layers({.embedding = "word_embeddings"}, norm, config["vocab_size"],
                   config["max_position_embeddings"].or_else(config["seq_length"]).or_else(2048),
                   config["tie_word_embeddings"].or_else(true));
  for (BlockSpec& block :
       add_blocks(spec, config["num_hidden_layers"].or_else(config["n_layer"]))) {
    const std::string& at = block.prefix;
    block.add({norm(at + "input_layernorm")},
              fused_attention(at + "self_attention.query_key_value", at + "self_attention.dense",
                              Fusing::kByKvHead, width, shape, {sizes.bias, sizes.bias}));
    block.add({norm(at + "post_attention_layernorm")},
              plain_mlp(at + "mlp.dense_h_to_4h", at + "mlp.dense_4h_to_h", sizes));
  }
  return spec;
}

int64_t read_width(const Json& config) {
  return read_size(config["n_embed"].or_else(config["hidden_size"]));
}

Json heads_of(const Json& config) {
  return config["num_attention_heads"].or_else(config["n_head"]);
}

DecoderSpec describe(const Config& config) {
  // With both options, transformers multiplies in slices and leaves out two biases in each block.
  if (!config["pretraining_tp"].or_else(1).equals(1))
    require_option(config["slow_but_exact"], false);
  const int64_t width = read_width(config);
  AttentionShape shape = read_heads(width, heads_of(config));
  add_slopes(shape);
  DecoderSpec spec = bloom_like(config, shape, {width, 4 * width, Activation::kGeluTanh, true});
  spec.embedding_norm = spec.final_norm;
  spec.embedding_norm->name = "transformer.word_embeddings_layernorm";
  return spec;
}

DecoderSpec describe_falcon(const Config& config) {
  const int64_t width = read_width(config);
  const bool newer =
      config["new_decoder_architecture"].or_else(config.contains("n_head_kv")).boolean();
  const bool multi_query =
      config["multi_query"].or_else(config["model_type"].equals("falcon")).boolean();
  const Json kv_heads = newer ? config["num_kv_heads"].or_else(config["n_head_kv"])
                              : (multi_query ? Json(1) : Json());
  AttentionShape shape = read_heads(width, heads_of(config), kv_heads);
  const bool alibi = config["alibi"].or_else(false).boolean();
  if (alibi) add_slopes(shape, 8, shape.scale);
  DecoderSpec spec = bloom_like(config, shape,
                                {width, read_size(config["ffn_hidden_size"].or_else(4 * width)),
                                 read_activation(config["activation"].or_else("gelu")),
                                 config["bias"].or_else(false).boolean()});
  if (!alibi)
    add_rope(spec, {config, read_rotary_width({}, shape.head_dim), spec.context}, {shape.head_dim});
  const bool two_norms = newer && config["num_ln_in_parallel_attn"].or_else(2).equals(2);
  for (BlockSpec& block : spec.blocks) {
    SublayerSpec& mlp = block.sublayers[1];
    mlp.parallel = newer || config["parallel_attn"].or_else(true).boolean();
    if (two_norms) {
      block.sublayers[0].pre_norm->name = block.prefix + "ln_attn";
      mlp.pre_norm->name = block.prefix + "ln_mlp";
    } else if (mlp.parallel) {
      mlp.pre_norm.reset();
    }
  }
  return spec;
}

}  // namespace

Family bloom_family() { return {{"bloom"}, "Bloom", describe}; }

Family falcon_family() {
  return {{"falcon", "RefinedWeb", "RefinedWebModel"}, "Falcon", describe_falcon};
}

}  // namespace burnish
