// MiniMax M2, with norms across all the query and key heads; and M3, with clamped MLPs and
// attention to chosen blocks of keys.

#include "model/families/llama_parts.h"

namespace burnish {
namespace {

DecoderSpec minimax_like(const Config& config, bool adds_one) {
  const int64_t size = config["head_dim"].or_else(128).integer(1, 1 << 14);
  const double share = static_cast<double>(config["rotary_dim"].or_else(size).integer(1, size)) /
                       static_cast<double>(size);
  require_option(config["use_qk_norm"], true);
  require_option(config["use_routing_bias"], true);
  require_option(config["scoring_func"], "sigmoid");
  DecoderSpec spec =
      llama_like(config.defaulting({{"head_dim", size}, {"partial_rotary_factor", share}}),
                 {.adds_one = adds_one, .theta = 5e6, .partial_rotary = true});
  spec.mtp_blocks = config["num_mtp_modules"].or_else(0).integer(0, kMaxBlocks);
  add_head_norms(spec, /*across_heads=*/!adds_one);
  return spec;
}

Mixture mixture_of(const Config& config, DecoderSpec& spec) {
  Mixture mixture(config, spec, {"num_local_experts", "num_experts"}, "intermediate_size");
  mixture.route_by_sigmoid(
      config["routed_scaling_factor"],
      config.spelling(".", {"gate.e_score_correction_bias", "e_score_correction_bias"}));
  // Stacked experts get the runtimes' names, which are known for all but M3's language model alone.
  const bool is_bare_m3 =
      config["model_type"].equals("minimax_m3_vl_text") && spec.base_prefix == "model.";
  if (!config.has_tensor(".experts.0.gate_proj") && (!is_bare_m3 || config.has_tensor(".w1.")))
    mixture.names = {"w1", "w3", "w2"};
  return mixture;
}

const char* mixture_module(const Config& config) {
  return config.has_tensor(".mlp.experts.") ? "mlp." : "block_sparse_moe.";
}

DecoderSpec describe_m2(const Config& given) {
  const Config config = given.defaulting({{"max_position_embeddings", 196608},
                                          {"num_key_value_heads", 8},
                                          {"num_experts_per_tok", 8}});
  require_option(config["routed_scaling_factor"], 1);
  DecoderSpec spec = minimax_like(config, false);
  mixture_of(config, spec)
      .add_to(spec, std::vector(spec.blocks.size(), true), mixture_module(config));
  return spec;
}

void add_indexer(const Json& config, const DecoderSpec& spec, AttentionSpec& attention,
                 bool is_published) {
  const auto read = [&](const char* published, const char* key, int64_t if_absent,
                        int64_t least = 1) {
    return config["sparse_attention_config"][published]
        .or_else(config[key])
        .or_else(if_absent)
        .integer(least, 1 << 14);
  };
  const int64_t heads = read("sparse_num_index_heads", "index_n_heads", 4);
  if (attention.shape.heads % heads != 0)
    config["index_n_heads"].reject("a divisor of num_attention_heads");
  const int64_t size = require_size(
      config["index_head_dim"].holding(read("sparse_index_dim", "index_head_dim", 128)),
      attention.rotary->table.size());
  attention.choice = {read("sparse_topk_blocks", "index_topk_blocks", 16), heads,
                      read("sparse_block_size", "index_block_size", 128),
                      read("sparse_local_block", "index_local_blocks", 1, 0)};
  const std::string at = attention.name() + (is_published ? ".index_" : ".indexer.");
  IndexerSpec& indexer = attention.indexer.emplace();
  indexer.projections = {{at + "k_proj", spec.width, size},
                         {at + "q_proj", spec.width, heads * size}};
  indexer.keys = {0, 0, size};
  indexer.queries = {1, 0, heads * size};
  indexer.sums_heads = false;
  indexer.query_norm = norms_of(spec, size)(at + "q_norm");
  indexer.key_norm = norms_of(spec, size)(at + "k_norm");
  indexer.rotary = {attention.rotary->table, {size}};
}

DecoderSpec describe_m3(const Config& given) {
  const Config config = given.setting("hidden_act", "silu")
                            .dropping({"rotary_dim"})
                            .defaulting({
                                {"max_position_embeddings", 524288},
                                {"num_key_value_heads", 4},
                                {"num_experts_per_tok", 4},
                                {"routed_scaling_factor", 2},
                            });
  require_option(config["swiglu_alpha"], 1.702);
  DecoderSpec spec = minimax_like(config, true);
  const float limit = read_limit(config["swiglu_limit"].or_else(7));
  const auto clamp = [&](MlpSpec& mlp) {
    mlp.activation = {Activation::kCappedSwish, limit};
    mlp.up_activation = {Activation::kClamp, limit, 1};
  };
  const bool is_published = !config.has_tensor(".indexer.");
  const bool fuses = config.has_tensor(".gate_up_proj.");
  const auto mlp_at = [&](const std::string& at, const char* size) {
    MlpSpec mlp = fuses ? fused_mlp(at + "gate_up_proj", at + "down_proj", mlp_sizes(config, size))
                        : gated_mlp(at, mlp_sizes(config, size));
    clamp(mlp);
    return mlp;
  };
  const std::vector<Json> listed =
      read_per_block(config["sparse_attention_config"]["sparse_attention_freq"], spec);
  const std::vector<Json> types = read_per_block(config["layer_types"], spec);
  const std::vector<Json> frequencies = read_per_block(config["moe_layer_freq"], spec);
  const std::vector<bool> sparse = read_sparse_blocks(config, spec, 0);
  const Mixture mixture = mixture_of(config, spec);
  const char* module = mixture_module(config);
  const char* dense_module = config.has_tensor(".block_sparse_moe.down_proj") ? module : "mlp.";
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    const Json type =
        types[i].or_else(listed[i].equals(1) ? "indexed_attention" : "full_attention");
    if (require_choice(type, {"full_attention", "indexed_attention", "minimax_m3_sparse"}) > 0)
      add_indexer(config, spec, block.get<AttentionSpec>(), is_published);
    if (!sparse[i] || frequencies[i].equals(0)) {
      block.get<MlpSpec>() = mlp_at(block.prefix + dense_module, "dense_intermediate_size");
      continue;
    }
    ExpertsSpec& experts = block.replace<MlpSpec>(mixture(block.prefix + module));
    std::ranges::for_each(experts.experts, clamp);
    experts.shared = mlp_at(block.prefix + module + "shared_experts.", "shared_intermediate_size");
  }
  return spec;
}

}  // namespace

Family minimax_m2_family() { return {{"minimax_m2"}, "MiniMaxM2", describe_m2}; }

Family minimax_m3_family() {
  return {{"minimax_m3_vl_text"}, "MiniMaxM3VL", describe_m3, "", {"layer_types"}};
}

}  // namespace burnish
