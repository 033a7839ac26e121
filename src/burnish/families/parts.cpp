#include "families/parts.h"

#include <cmath>

#include "base/error.h"

namespace burnish {
namespace {

AttentionShape read_heads(const Json& config, const LlamaVariant& variant, int64_t width) {
  AttentionShape shape;
  shape.heads = read_size(config["num_attention_heads"]);
  const Json kv_heads = config["num_key_value_heads"].or_else(
      config.contains("num_key_value_heads") ? shape.heads
                                             : variant.default_kv_heads.value_or(shape.heads));
  shape.kv_heads = read_size(kv_heads);
  if (shape.heads % shape.kv_heads != 0) {
    kv_heads.reject(fmt::format("a divisor of num_attention_heads, {}", shape.heads));
  }
  const Json head_dim =
      config["head_dim"].or_else(variant.default_head_dim.value_or(width / shape.heads));
  shape.head_dim = head_dim.integer(2, 1 << 14);
  if (shape.head_dim % 2 != 0) head_dim.reject("an even number, for rotary positions");
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  return shape;
}

}  // namespace

int64_t read_size(const Json& entry) { return entry.integer(1, 1 << 24); }

int64_t read_block_count(const Json& entry) { return entry.integer(1, 4096); }

int64_t read_context(const Json& entry) { return entry.integer(1, INT32_MAX); }

Activation read_activation(const Json& entry) {
  const std::string name = entry.string();
  if (name == "silu" || name == "swish") return Activation::kSilu;
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_new" || name == "gelu_pytorch_tanh" || name == "gelu_fast") {
    return Activation::kGeluTanh;
  }
  if (name == "relu") return Activation::kRelu;
  entry.reject("silu, gelu, gelu_new, gelu_pytorch_tanh or relu");
}

int64_t read_window(const Json& config, int64_t if_absent) {
  if (!config.contains("sliding_window")) return if_absent;
  return config["sliding_window"].is_null() ? 0 : read_context(config["sliding_window"]);
}

DecoderSpec llama_like(const Json& config, const LlamaVariant& variant) {
  const int64_t width = read_size(config["hidden_size"]);
  const int64_t inner = read_size(config["intermediate_size"]);
  const int64_t vocabulary = read_size(config["vocab_size"]);
  const int64_t blocks = read_block_count(config["num_hidden_layers"]);
  const int64_t context =
      read_context(config["max_position_embeddings"].or_else(variant.default_context));
  const AttentionShape shape = read_heads(config, variant, width);
  const Activation activation = read_activation(config["hidden_act"].or_else("silu"));
  const auto epsilon = static_cast<float>(config["rms_norm_eps"].or_else(1e-6).positive_number());
  const auto norm = [&](const std::string& name) {
    return NormSpec{name, NormKind::kRms, width, epsilon};
  };
  const Rope rope(config, shape.head_dim, context);

  DecoderSpec spec{.vocabulary = vocabulary,
                   .width = width,
                   .context = rope.reach(),
                   .base_prefix = "model.",
                   .block_prefix = "model.layers.",
                   .embedding = "model.embed_tokens",
                   .rope = rope,
                   .final_norm = norm("model.norm"),
                   .head = {"lm_head", width, vocabulary},
                   .tied = config["tie_word_embeddings"].or_else(false).boolean()};
  const int64_t queries = shape.heads * shape.head_dim;
  const int64_t keys = shape.kv_heads * shape.head_dim;
  for (int64_t i = 0; i < blocks; ++i) {
    const std::string at = fmt::format("{}{}.", spec.block_prefix, i);
    BlockSpec& block = spec.blocks.emplace_back();
    block.attention = {.norm = norm(at + "input_layernorm"),
                       .projections = {{at + "self_attn.q_proj", width, queries, variant.qkv_bias},
                                       {at + "self_attn.k_proj", width, keys, variant.qkv_bias},
                                       {at + "self_attn.v_proj", width, keys, variant.qkv_bias}},
                       .output = {at + "self_attn.o_proj", queries, width, variant.output_bias},
                       .shape = shape};
    block.mlp = {.norm = norm(at + "post_attention_layernorm"),
                 .projections = {{at + "mlp.gate_proj", width, inner, variant.mlp_bias},
                                 {at + "mlp.up_proj", width, inner, variant.mlp_bias}},
                 .output = {at + "mlp.down_proj", inner, width, variant.mlp_bias},
                 .activation = activation};
  }
  return spec;
}

void apply_block_windows(const Json& config, DecoderSpec& spec) {
  if (!config["use_sliding_window"].or_else(false).boolean()) return;
  const int64_t window = read_window(config, 4096);
  const Json types = config["layer_types"];
  if (types.is_null()) {
    const auto first =
        static_cast<size_t>(config["max_window_layers"].or_else(28).integer(0, 4096));
    for (size_t i = first; i < spec.blocks.size(); ++i) {
      spec.blocks[i].attention.shape.window = window;
    }
    return;
  }
  const std::vector<Json> items = types.items();
  if (items.size() != spec.blocks.size()) types.reject("one entry for each block");
  for (size_t i = 0; i < items.size(); ++i) {
    if (items[i].string() == "sliding_attention") {
      spec.blocks[i].attention.shape.window = window;
    } else if (items[i].string() != "full_attention") {
      items[i].reject("full_attention or sliding_attention");
    }
  }
}

}  // namespace burnish
