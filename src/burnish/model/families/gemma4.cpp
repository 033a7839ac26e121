// Gemma 4: wider heads in the blocks with full attention, keys and values that later blocks share,
// per-layer embeddings, and experts beside the dense MLP.

#include "model/families/llama_parts.h"
#include "model/sublayers/per_layer_input.h"

namespace burnish {
namespace {

void describe_attention(const Config& config, DecoderSpec& spec) {
  const bool keys_are_values = config["attention_k_eq_v"].or_else(false).boolean();
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    const bool is_full = spec.blocks[i].get<AttentionSpec>().shape.window == 0;
    Config own = block_config(config, i, {"head_dim", "num_key_value_heads"});
    if (is_full && !config.contains("per_layer_config")) {
      own = own.setting("head_dim", config["global_head_dim"].or_else(512));
      if (keys_are_values)
        own = own.aliasing({{"num_global_key_value_heads", "num_key_value_heads"}});
    }
    AttentionSpec& attention =
        resize_attention(spec.blocks[i], read_heads(spec.width, own["num_attention_heads"],
                                                    own["num_key_value_heads"], own["head_dim"]));
    attention.shape.scale = 1;
    attention.value_norm = norms_of(spec, attention.shape.head_dim)("");
    if (!is_full || !keys_are_values) continue;
    attention.projections.pop_back();
    attention.values = attention.keys;
  }
  add_head_norms(spec);
  add_ropes_by_type(config, spec, plain_rope(1e6, 0.25).with("rope_type", "proportional"),
                    plain_rope(10000));
}

// Each of the last blocks uses the keys and values of the last earlier block of its kind.
void share_keys_and_values(const Config& config, DecoderSpec& spec) {
  const int64_t count = std::ssize(spec.blocks);
  const Json shared = config["num_kv_shared_layers"].or_else(0);
  const int64_t first = count - shared.integer(0, count - 1);
  MlpSizes sizes = mlp_sizes(config, "intermediate_size");
  if (config["use_double_wide_mlp"].or_else(false).boolean()) sizes.inner *= 2;
  std::map<bool, AttentionSpec*> sources;
  for (int64_t i = 0; i < count; ++i) {
    BlockSpec& block = spec.blocks[i];
    auto& attention = block.get<AttentionSpec>();
    AttentionSpec*& source = sources[attention.shape.window > 0];
    if (i < first) {
      source = &attention;
      continue;
    }
    if (source == nullptr || source->shape.head_dim != attention.shape.head_dim ||
        source->shape.kv_heads != attention.shape.kv_heads)
      shared.reject("so few that each has an earlier block of its kind and sizes");
    source->sends_kv = true;
    attention.kv_source = source->name();
    attention.projections.resize(1);
    attention.keys = attention.values = {};
    attention.key_norm.reset();
    block.get<MlpSpec>() = gated_mlp(block.prefix + "mlp.", sizes);
  }
}

void add_experts(const Config& config, DecoderSpec& spec) {
  Mixture mixture(config.setting("num_experts_per_tok", config["top_k_experts"]), spec,
                  {"num_experts"}, "moe_intermediate_size");
  mixture.rule.normalizes = true;
  const Norms norm = norms_of(spec);
  for (BlockSpec& block : spec.blocks) {
    const std::string& at = block.prefix;
    ExpertsSpec experts = mixture(at, "router.proj");
    experts.shared = block.get<MlpSpec>();
    experts.output_scales = at + "router.per_expert_scale";
    experts.branch_norms = {at + "router.scale", *std::exchange(block.sublayers[1].pre_norm, {}),
                            norm(at + "post_feedforward_layernorm_1"),
                            norm(at + "pre_feedforward_layernorm_2"),
                            norm(at + "post_feedforward_layernorm_2")};
    block.replace<MlpSpec>(std::move(experts));
  }
}

void add_per_layer_inputs(const Config& config, DecoderSpec& spec, int64_t size) {
  const std::string& base = spec.base_prefix;
  PerLayerInputSpec input;
  input.activation = read_activation(config["hidden_act"]);
  input.token_embedding = spec.embedding;
  input.embedding.table = base + "embed_tokens_per_layer";
  input.embedding.vocabulary =
      require_size(config["vocab_size_per_layer_input"].or_else(262144), spec.vocabulary, 1 << 24);
  input.embedding.projection = {base + "per_layer_model_projection", spec.width,
                                std::ssize(spec.blocks) * size};
  input.embedding.norm = norms_of(spec, size)(base + "per_layer_projection_norm");
  spec.per_layer_embedding = input.embedding;
  for (BlockSpec& block : spec.blocks) {
    input.gate = {block.prefix + "per_layer_input_gate", spec.width, size};
    input.output = {block.prefix + "per_layer_projection", size, spec.width};
    input.part = {input.part.end, input.part.end + size};
    block.add({.output_norm = norms_of(spec)(block.prefix + "post_per_layer_input_norm")}, input);
  }
}

DecoderSpec describe(const Config& given) {
  const bool is_unified = given["model_type"].equals("gemma4_unified_text");
  const Config config = with_activation(given, "hidden_activation", "gelu_pytorch_tanh")
                            .defaulting({{"max_position_embeddings", is_unified ? 262144 : 131072},
                                         {"num_key_value_heads", 4},
                                         {"head_dim", 256},
                                         {"sliding_window", is_unified ? 1024 : 512},
                                         {"tie_word_embeddings", true},
                                         {"hidden_size_per_layer_input", is_unified ? 0 : 256}});
  require_option(config["use_bidirectional_attention"], "vision");
  require_option(config["rope_scaling"], Json());
  DecoderSpec spec =
      llama_like(config, {.attention_biases = read_attention_biases(config), .rope = false});
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.width));
  spec.logit_cap = read_limit(config["final_logit_softcapping"]);
  add_output_norms(spec);
  // transformers gives the last block full attention, whatever the config says.
  const int64_t last = std::ssize(spec.blocks) - 1;
  require_option(read_per_block(config["layer_types"], spec).back(), "full_attention");
  apply_windows(config, spec, [&](int64_t block) { return (block + 1) % 6 != 0 && block != last; });
  describe_attention(config, spec);
  share_keys_and_values(config, spec);
  if (config["enable_moe_block"].or_else(false).boolean()) add_experts(config, spec);
  if (const int64_t size = config["hidden_size_per_layer_input"].or_else(0).integer(0, 1 << 14);
      size > 0)
    add_per_layer_inputs(config, spec, size);
  for (BlockSpec& block : spec.blocks) block.sublayers.back().scale = block.prefix + "layer_scalar";
  return spec;
}

}  // namespace

Family gemma4_family() {
  return {{"gemma4_text", "gemma4_unified_text"},
          "Gemma4Text",
          describe,
          "",
          {"per_layer_config", "use_bidirectional_attention", "proportional"}};
}

}  // namespace burnish
