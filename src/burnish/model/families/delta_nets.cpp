#include "model/families/delta_nets.h"

namespace burnish {
namespace {

RecurrenceShape read_delta_shape(const Json& config) {
  const RecurrenceShape shape{read_size(config["linear_num_key_heads"].or_else(16)),
                              read_size(config["linear_num_value_heads"].or_else(32)),
                              config["linear_key_head_dim"].or_else(128).integer(1, 1 << 14),
                              config["linear_value_head_dim"].or_else(128).integer(1, 1 << 14)};
  if (shape.value_heads % shape.key_heads != 0)
    config["linear_num_value_heads"].reject("a multiple of linear_num_key_heads");
  return shape;
}

// Qwen3-Next `fuses` its four input layers into two, whose outputs are ordered by key head.
DeltaNetSpec delta_net(const Json& config, const std::string& at, const NormSpec& pre_norm,
                       bool fuses) {
  const RecurrenceShape shape = read_delta_shape(config);
  const int64_t width = pre_norm.width;
  const int64_t count = fuses ? shape.key_heads : 1;
  const int64_t heads = shape.value_heads / count;
  const int64_t keys = shape.key_heads * shape.key_dim / count;
  const int64_t values = heads * shape.value_dim;
  const int64_t channels = 2 * keys + values;
  const int64_t period = channels + values;
  DeltaNetSpec net;
  net.projections = {{at + "in_proj_qkv", width, channels},
                     {at + "in_proj_z", width, values},
                     {at + "in_proj_b", width, heads},
                     {at + "in_proj_a", width, heads}};
  net.main_layers = fuses ? 1 : 2;
  net.queries = {0, 0, keys, count, period};
  net.keys = {0, keys, keys, count, period};
  net.values = {0, 2 * keys, values, count, period};
  net.gates = {1, 0, values};
  net.betas = {2, 0, heads};
  net.decays = {3, 0, heads};
  net.output = {at + "out_proj", count * values, width};
  net.shape = shape;
  net.convolution = {{at + "conv1d"},
                     config["linear_conv_kernel_dim"].or_else(4).integer(2, 64),
                     false,
                     {{0, count * channels}}};
  net.a_log = {at + "A_log", DType::kF32, {shape.value_heads}};
  net.dt_bias = at + "dt_bias";
  net.norm = {at + "norm", NormKind::kRms, shape.value_dim, pre_norm.epsilon};
  net.heads = {0, shape.value_heads};
  if (!fuses) return net;
  net.projections = {{at + "in_proj_qkvz", width, count * period},
                     {at + "in_proj_ba", width, 2 * shape.value_heads}};
  net.gates = {0, channels, values, count, period};
  net.betas = {1, 0, heads, count, 2 * heads};
  net.decays = {1, heads, heads, count, 2 * heads};
  return net;
}

}  // namespace

DecoderSpec qwen_hybrid(const Config& given, bool fuses) {
  const Config config = given.defaulting({{"max_position_embeddings", 32768},
                                          {"head_dim", 256},
                                          {"partial_rotary_factor", 0.25},
                                          {"intermediate_size", 5632}});
  require_option(config["hidden_act"], "silu");
  require_option(config["attn_output_gate"], true);
  require_option(config["layer_scale"], false);
  DecoderSpec spec = llama_like(config, {.attention_biases = read_attention_biases(config),
                                         .adds_one = true,
                                         .partial_rotary = true});
  add_head_norms(spec);
  const int64_t interval = read_block_count(config["full_attention_interval"].or_else(4));
  const std::vector<bool> linear = read_layer_types(
      config, spec, "linear_attention", [&](int64_t block) { return (block + 1) % interval != 0; });
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    BlockSpec& block = spec.blocks[i];
    if (linear[i]) {
      block.replace<AttentionSpec>(
          delta_net(config, block.prefix + "linear_attn.", *block.sublayers[0].pre_norm, fuses));
      continue;
    }
    auto& attention = block.get<AttentionSpec>();
    const int64_t size = attention.shape.head_dim;
    attention.projections[0].outputs *= 2;
    attention.queries = {0, 0, size, attention.shape.heads, 2 * size};
    attention.gates = {0, size, size, attention.shape.heads, 2 * size};
  }
  return spec;
}

// The published checkpoints have three convolutions, and transformers has one.
DeltaNetSpec delta_attention(const Config& config, const DecoderSpec& spec, const std::string& at) {
  const bool is_published = !config.has_tensor(".forget_gate.");
  const Json given = config["linear_attn_config"];
  const int64_t heads =
      given["num_heads"].or_else(config["linear_num_heads"]).or_else(32).integer(1, 1 << 12);
  const int64_t size =
      given["head_dim"].or_else(config["linear_head_dim"]).or_else(128).integer(1, 1 << 14);
  const Json kernel = given["short_conv_kernel_size"].or_else(config["linear_conv_kernel_dim"]);
  const int64_t inner = heads * size;
  const std::string decay = is_published ? at : at + "forget_gate.";
  DeltaNetSpec net;
  net.projections = {{at + "q_proj", spec.width, inner},     {at + "k_proj", spec.width, inner},
                     {at + "v_proj", spec.width, inner},     {at + "b_proj", spec.width, heads},
                     {decay + "f_a_proj", spec.width, size}, {at + "g_a_proj", spec.width, size},
                     {decay + "f_b_proj", size, inner},      {at + "g_b_proj", size, inner}};
  net.main_layers = 5;  // vLLM fuses these.
  net.low_rank_sources = {4, 5};
  net.queries = {0, 0, inner};
  net.keys = {1, 0, inner};
  net.values = {2, 0, inner};
  net.betas = {3, 0, heads};
  net.decays = {6, 0, inner};
  net.gates = {7, 0, inner};
  net.output = {at + "o_proj", inner, spec.width};
  net.shape = {heads, heads, size, size, true, RecurrenceShape::kPerKeyChannel};
  net.convolution = {{at + "conv1d"}, kernel.or_else(4).integer(2, 64), false, {{0, 3 * inner}}};
  if (is_published) net.convolution.modules = {at + "q_conv1d", at + "k_conv1d", at + "v_conv1d"};
  net.a_log = {decay + "A_log", DType::kF32, {1, 1, heads, 1}};
  net.dt_bias = decay + "dt_bias";
  net.norm = norms_of(spec, size)(at + "o_norm");
  net.gate_activation = Activation::kSigmoid;
  net.heads = {0, heads};
  return net;
}

}  // namespace burnish
