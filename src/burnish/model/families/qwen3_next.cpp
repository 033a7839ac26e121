// Qwen3-Next and Qwen3.5: most blocks have a gated DeltaNet, and the others gated attention.

#include "model/families/llama_parts.h"
#include "model/families/qwen_tower.h"
#include "model/sublayers/delta_net.h"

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

DecoderSpec hybrid(const Config& given, bool fuses) {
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
      block.replace<AttentionSpec>(delta_net(config, spec.block_name(i) + "linear_attn.",
                                             *block.sublayers[0].pre_norm, fuses));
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

DecoderSpec with_experts(const Config& config, bool fuses) {
  DecoderSpec spec = hybrid(config.defaulting({{"num_key_value_heads", 2}}), fuses);
  add_qwen_experts(config.defaulting({{"norm_topk_prob", true}}), spec, true);
  return spec;
}

DecoderSpec describe_next(const Config& config) { return with_experts(config, true); }

// Qwen3.5 has Qwen3-VL's vision tower, without DeepStack.
DecoderSpec with_tower(const Config& config, DecoderSpec spec) {
  const Json vision = config.part("vision_config").without("deepstack_visual_indexes");
  add_qwen_tower({config.with("vision_config", vision), config.has_tensor}, QwenVision::k3, spec,
                 Json::array({11, 11, 10}));
  return spec;
}

DecoderSpec describe_dense(const Config& config) {
  return with_tower(config,
                    hybrid(text_config(config).defaulting({{"num_key_value_heads", 4}}), false));
}

DecoderSpec describe_moe(const Config& config) {
  return with_tower(config, with_experts(text_config(config), false));
}

}  // namespace

Family qwen3_next_family() { return {{"qwen3_next"}, "Qwen3Next", describe_next}; }

Family qwen3_5_family() { return {{"qwen3_5", "qwen3_5_text"}, "Qwen3_5", describe_dense}; }

Family qwen3_5_moe_family() {
  return {{"qwen3_5_moe", "qwen3_5_moe_text"}, "Qwen3_5Moe", describe_moe};
}

}  // namespace burnish
