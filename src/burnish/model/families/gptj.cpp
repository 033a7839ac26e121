// GPT-J: attention and the MLP in parallel after one norm, and RoPE on part of each head.

#include "model/families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Config& given) {
  const Config config = with_gpt2_aliases(given);
  const int64_t width = read_size(config["n_embd"].or_else(4096));
  const MlpSizes sizes{width, read_size(config["n_inner"].or_else(4 * width)),
                       read_activation(config["activation_function"].or_else("gelu_new")), true};
  const AttentionShape shape = read_heads(width, config["n_head"].or_else(16));
  const Norms norm{NormKind::kLayer, width,
                   read_epsilon(config["layer_norm_epsilon"].or_else(1e-5))};
  DecoderSpec spec = outer_layers({}, norm, config["vocab_size"].or_else(50400),
                                  config["n_positions"].or_else(2048),
                                  config["tie_word_embeddings"].or_else(false));
  spec.head.bias = true;
  for (BlockSpec& block : add_blocks(spec, config["n_layer"].or_else(28))) {
    const std::string& at = block.prefix;
    block.add({norm(at + "ln_1")}, separate_attention(at + "attn.", "out_proj", width, shape, {}));
    block.add({.parallel = true}, plain_mlp(at + "mlp.fc_in", at + "mlp.fc_out", sizes));
  }
  const int64_t rotary_dim = config["rotary_dim"].or_else(64).integer(2, shape.head_dim);
  if (rotary_dim % 2 != 0) config["rotary_dim"].reject("an even number");
  add_rope(spec, {Json(), rotary_dim, spec.context}, {shape.head_dim, 0, /*interleaved=*/true});
  return spec;
}

}  // namespace

Family gptj_family() { return {{"gptj"}, "GPTJ", describe}; }

}  // namespace burnish
