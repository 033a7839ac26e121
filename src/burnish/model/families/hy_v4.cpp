// Hunyuan V4: GLM-5's sparse attention with gates and sinks, and hyper-connections that do not mix
// the streams with each other.

#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

std::vector<bool> read_sharing(const Config& config, const DecoderSpec& spec) {
  for (const Json& type : read_per_block(config["layer_types"], spec)) {
    if (!type.is_null())
      require_choice(
          type, {"indexed_attention", "deepseek_sparse_attention", "sparse_attention", "sparse"});
  }
  return read_indexer_sharing(
      Json::object({{"indexer_types", config["indexer_types"]}, {"index_topk_freq", 4}}), spec);
}

// When transformers saves a model, it renames the gates of the dense MLPs and the shared experts as
// it does attention's.
void rename_mlp_gates(DecoderSpec& spec) {
  const auto rename = [](MlpSpec& mlp) {
    mlp.projections[0].name = parent_module(mlp.output) + ".linear_gate";
  };
  for (BlockSpec& block : spec.blocks) {
    if (block.find<MlpSpec>() != nullptr) {
      rename(block.get<MlpSpec>());
    } else if (auto& shared = block.get<ExpertsSpec>().shared) {
      rename(*shared);
    }
  }
}

DecoderSpec describe(const Config& given) {
  const Config config = given.aliasing({{"num_local_experts", "n_routed_experts"}})
                            .dropping({"rope_interleave", "num_key_value_heads"})
                            .defaulting({{"max_position_embeddings", 262144},
                                         {"rms_norm_eps", 1e-5},
                                         {"routed_scaling_factor", 2.827},
                                         {"num_experts_per_tok", 8},
                                         {"q_lora_rank", 1536},
                                         {"qk_nope_head_dim", 192},
                                         {"v_head_dim", 256},
                                         {"index_n_heads", 16}});
  // Only vLLM reads these.
  for (const char* key : {"enable_ihc", "gated_mla", "learnable_sink", "route_norm"})
    require_option(config[key], true);
  for (const char* key : {"attn_post_proj_norm", "soft_logits_capping"})
    require_option(config[key], false);
  require_option(config["gating_type"], "elementwise");
  require_option(config["sliding_window"], Json());
  DecoderSpec spec = mla_model(config);
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  const std::string gate = config.spelling("self_attn.", {"gate_proj", "linear_gate"});
  const std::string sinks = config.spelling("self_attn.", {"sinks", "learnable_sink_param"});
  for (BlockSpec& block : spec.blocks) {
    auto& attention = block.get<AttentionSpec>();
    attention.gate_layer = {attention.name() + "." + gate, spec.width, attention.output.inputs};
    attention.sinks = attention.name() + "." + sinks;
  }
  add_indexers(config, spec, read_sharing(config, spec), [&](IndexerSpec& indexer) {
    const int64_t size = indexer.keys.width();
    indexer.rotary->shape = {size, size - indexer.rotary->table.size(), true};
    indexer.key_norm->epsilon = spec.final_norm->epsilon;
  });
  deepseek_mixture(config, spec).add_to(spec, read_sparse_blocks(config, spec, 1));
  clamp_mlps(config, spec, /*only_routed=*/true);
  if (config.has_tensor("shared_experts.linear_gate")) rename_mlp_gates(spec);

  MhcSpec mhc = read_mhc(config, spec);
  mhc.parts = MhcSpec::kInputAndOutput;
  mhc.output_range = read_multiplier(config["hc_magnitude"].or_else(2));
  mhc.output_floor = mhc.epsilon;
  add_mhc(
      spec, mhc,
      {config.spelling("", {"attn_hc.", "hc_pre.hc_attn_layer.hc_", "hc_attn_layer.hc_pre.hc_"}),
       config.spelling("", {"ffn_hc.", "hc_pre.hc_mlp_layer.hc_", "hc_mlp_layer.hc_pre.hc_"})});
  add_final_mhc(spec, mhc,
                config.has_tensor("hc_head.hc_fn")
                    ? "hc_head.hc_"
                    : config.spelling("", {"hc_pre.hc_head.hc_head_", "hc_head.hc_head_"}));
  return spec;
}

}  // namespace

Family hy_v4_family() { return {{"hy_v4"}, "HYV4", describe, "", {"layer_types"}}; }

}  // namespace burnish
