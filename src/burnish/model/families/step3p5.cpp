// Step 3.5 and 3.7: a gate for each attention head, more heads in the sliding blocks, sigmoid
// routing, and MLPs that are clamped in some blocks.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

// The published configs have lists with an entry for each block, and the first of each kind counts.
Json published_rope(const Json& config, const DecoderSpec& spec, bool slides) {
  const auto own = std::ranges::find(spec.blocks, slides, [](const BlockSpec& block) {
    return block.find<AttentionSpec>()->shape.window > 0;
  });
  const auto entry = [&](const Json& value) {
    if (!value.is_array()) return value;
    return own == spec.blocks.end() ? Json()
                                    : read_per_block(value, spec)[own - spec.blocks.begin()];
  };
  return plain_rope(entry(config["rope_theta"]).or_else(10000),
                    entry(config["partial_rotary_factors"]).or_else(1));
}

std::vector<bool> sparse_blocks(const Json& config, const DecoderSpec& spec) {
  const Json listed = config["moe_layers_enum"];
  if (listed.is_null() || !config["mlp_layer_types"].is_null())
    return read_sparse_blocks(config, spec, 3);
  const std::vector<int64_t> numbers = read_block_numbers(
      listed.is_string() ? Json::parse("[" + listed.string() + "]", listed.place()) : listed);
  std::vector<bool> sparse;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i)
    sparse.push_back(std::ranges::count(numbers, i) > 0);
  return sparse;
}

void clamp(MlpSpec& mlp, const Json& entry) {
  const float limit = read_limit(entry);
  if (limit == 0) return;
  mlp.activation = {Activation::kCappedSilu, limit};
  mlp.up_activation = {Activation::kClamp, limit};
}

void add_experts(const Config& config, DecoderSpec& spec) {
  const bool is_published = !config.has_tensor(".mlp.experts.");
  Mixture mixture(config, spec, {"moe_num_experts", "n_routed_experts"}, "moe_intermediate_size");
  mixture.route_by_sigmoid(config["moe_router_scaling_factor"]);
  if (is_published) mixture.choice_bias = "router_bias";
  mixture.add_to(spec, sparse_blocks(config, spec), is_published ? "moe." : "mlp.");
  const std::vector<Json> limits = read_per_block(config["swiglu_limits"], spec);
  const std::vector<Json> shared_limits = read_per_block(config["swiglu_limits_shared"], spec);
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    if (block.find<MlpSpec>() != nullptr) {
      clamp(block.get<MlpSpec>(), shared_limits[i]);
      continue;
    }
    auto& experts = block.get<ExpertsSpec>();
    for (MlpSpec& expert : experts.experts) clamp(expert, limits[i]);
    experts.shared =
        gated_mlp(block.prefix + (is_published ? "share_expert." : "mlp.shared_experts."),
                  mlp_sizes(config, "share_expert_dim"));
    clamp(*experts.shared, shared_limits[i]);
  }
}

DecoderSpec describe(const Config& given) {
  const Config config = given
                            .aliasing({{"num_attention_groups", "num_key_value_heads"},
                                       {"moe_top_k", "num_experts_per_tok"},
                                       {"share_expert_dims", "share_expert_dim"}})
                            .setting("hidden_act", "silu")
                            .defaulting({{"max_position_embeddings", 128000},
                                         {"num_key_value_heads", 8},
                                         {"head_dim", 128},
                                         {"rms_norm_eps", 1e-5},
                                         {"num_experts_per_tok", 8},
                                         {"sliding_window", Json()}});
  // Only vLLM reads these.
  for (const char* key : {"use_head_wise_attn_gate", "use_moe_router_bias", "norm_expert_weight"})
    require_option(config[key], true);
  require_option(config["moe_router_activation"], "sigmoid");
  DecoderSpec spec = llama_like(
      config, {.attention_biases = read_attention_biases(config), .adds_one = true, .rope = false});
  spec.mtp_blocks = read_mtp_blocks(config, 0);
  apply_windows(config, spec, [](int64_t /*block*/) { return false; });
  const Json sliding_heads = config["num_sliding_attention_heads"].or_else(
      config["attention_other_setting"]["num_attention_heads"]);
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i) {
    Json heads = block_config(config, i, {"num_attention_heads"})["num_attention_heads"];
    if (!config.contains("per_layer_config") &&
        spec.blocks[i].get<AttentionSpec>().shape.window > 0)
      heads = sliding_heads.or_else(heads);
    AttentionSpec& attention = resize_attention(
        spec.blocks[i],
        read_heads(spec.width, heads, config["num_key_value_heads"], config["head_dim"]));
    attention.shape.scale =
        1 / std::sqrt(
                read_multiplier(config["query_pre_attn_scalar"].or_else(attention.shape.head_dim)));
    attention.gate_layer = {attention.name() + ".g_proj", spec.width, attention.shape.heads};
  }
  add_head_norms(spec);
  const Json full = published_rope(config, spec, false);
  add_ropes_by_type(with_scaling_of_full_blocks(config, full), spec, full,
                    published_rope(config, spec, true));
  add_experts(config, spec);
  return spec;
}

}  // namespace

Family step3p5_family() { return {{"step3p5"}, "Step3p7", describe, "", {"per_layer_config"}}; }

}  // namespace burnish
