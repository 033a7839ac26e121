// GPT-2: layer norms, learned positions, one projection for q, k and v, and [in, out] weights.

#include <cmath>

#include "base/error.h"
#include "families/family.h"
#include "families/parts.h"

namespace burnish {
namespace {

DecoderSpec describe(const Json& config) {
  if (config["add_cross_attention"].or_else(false).boolean()) {
    config["add_cross_attention"].reject("false: the model must stand on its own");
  }
  const int64_t width = read_size(config["n_embd"].or_else(768));
  const int64_t inner = read_size(config["n_inner"].or_else(4 * width));
  const int64_t heads = read_size(config["n_head"].or_else(12));
  if (width % heads != 0) config["n_head"].reject(fmt::format("a divisor of n_embd, {}", width));
  const int64_t head_dim = width / heads;
  const int64_t blocks = read_block_count(config["n_layer"].or_else(12));
  const int64_t vocabulary = read_size(config["vocab_size"].or_else(50257));
  const double epsilon = config["layer_norm_epsilon"].or_else(1e-5).positive_number();
  const bool scale_by_size = config["scale_attn_weights"].or_else(true).boolean();
  const bool scale_by_depth = config["scale_attn_by_inverse_layer_idx"].or_else(false).boolean();

  const auto norm = [&](const std::string& name) {
    return NormSpec{name, NormKind::kLayer, width, static_cast<float>(epsilon)};
  };
  const auto conv = [](const std::string& name, int64_t inputs, int64_t outputs) {
    return LinearSpec{name, inputs, outputs, /*bias=*/true, /*transposed=*/true};
  };
  DecoderSpec spec{.vocabulary = vocabulary,
                   .width = width,
                   .context = read_context(config["n_positions"].or_else(1024)),
                   .base_prefix = "transformer.",
                   .block_prefix = "transformer.h.",
                   .embedding = "transformer.wte",
                   .position_embedding = "transformer.wpe",
                   .final_norm = norm("transformer.ln_f"),
                   .head = {"lm_head", width, vocabulary},
                   .tied = config["tie_word_embeddings"].or_else(true).boolean()};
  for (int64_t i = 0; i < blocks; ++i) {
    const std::string at = fmt::format("{}{}.", spec.block_prefix, i);
    const float divisor = (scale_by_size ? std::sqrt(static_cast<float>(head_dim)) : 1) *
                          static_cast<float>(scale_by_depth ? i + 1 : 1);
    BlockSpec& block = spec.blocks.emplace_back();
    block.attention = {.norm = norm(at + "ln_1"),
                       .projections = {conv(at + "attn.c_attn", width, 3 * width)},
                       .output = conv(at + "attn.c_proj", width, width),
                       .shape = {heads, heads, head_dim, 1 / divisor}};
    block.mlp = {.norm = norm(at + "ln_2"),
                 .projections = {conv(at + "mlp.c_fc", width, inner)},
                 .output = conv(at + "mlp.c_proj", inner, width),
                 .activation = read_activation(config["activation_function"].or_else("gelu_new"))};
  }
  return spec;
}

}  // namespace

Family gpt2_family() {
  return {.model_type = "gpt2", .class_prefix = "GPT2", .describe = describe};
}

}  // namespace burnish
