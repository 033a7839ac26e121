// The first Qwen: Qwen2's arithmetic under GPT-2's names.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& config) {
  const int64_t width = read_size(config["hidden_size"]);
  const bool bias = !config["no_bias"].or_else(true).boolean();
  const MlpSizes sizes{width, config["intermediate_size"].integer(2, 1 << 24) / 2,
                       Activation::kSilu, bias};
  const AttentionShape shape =
      read_heads(width, config["num_attention_heads"], {}, config["kv_channels"]);
  const Norms norm{NormKind::kRms, width, read_epsilon(config["layer_norm_epsilon"].or_else(1e-6))};
  // Beyond `seq_length`, the model rescales its positions and its queries.
  DecoderSpec spec =
      outer_layers({}, norm, config["vocab_size"], config["seq_length"].or_else(2048),
                   config["tie_word_embeddings"].or_else(false));
  for (BlockSpec& block : add_blocks(spec, config["num_hidden_layers"])) {
    const std::string& at = block.prefix;
    block.add({norm(at + "ln_1")},
              fused_attention(at + "attn.c_attn", at + "attn.c_proj", Fusing::kConcatenated, width,
                              shape, {true, bias}));
    block.add({norm(at + "ln_2")}, gated_mlp(at + "mlp.", sizes, {"w2", "w1", "c_proj"}));
  }
  const double theta = config["rotary_emb_base"].or_else(10000).positive_number();
  add_rope(spec,
           {Json(), read_rotary_width(config["rotary_pct"], shape.head_dim), spec.context, theta},
           {shape.head_dim});
  return spec;
}

}  // namespace

Family qwen_family() { return {{"qwen"}, "QWen", describe}; }

}  // namespace burnish
