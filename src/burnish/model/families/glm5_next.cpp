// GLM-5.3-Flash: Kimi's delta attention in most blocks, sparse MLA over pooled keys in the others,
// and hyper-connections.

#include "model/families/deepseek_parts.h"
#include "model/families/delta_nets.h"

namespace burnish {
namespace {

std::optional<float> read_min_log_decay(const Config& config) {
  const Json given = config["linear_attn_config"];
  Json bound = config.defaulting({{"linear_lower_bound", -5}})["linear_lower_bound"];
  if (given.contains("gate_lower_bound")) bound = given["gate_lower_bound"];
  if (given.is_object() && given["safe_gate"].or_else(true).boolean()) bound = bound.or_else(-5);
  return bound.is_null() ? std::nullopt : std::optional(static_cast<float>(bound.number(-1e4, 0)));
}

void add_pooled_indexers(const Config& config, DecoderSpec& spec) {
  require_option(config["index_kpool_always_select_tail"], true);
  const int64_t rate = read_size(config["index_kpool"].or_else(16));
  add_indexers(config, spec, read_indexer_sharing(config, spec), [&](IndexerSpec& indexer) {
    const std::string module = parent_module(indexer.projections[0]);
    indexer.pooling = {module, rate, indexer.keys.width(), false,
                       module + ".index_kpool_compress_ape"};
    indexer.gate_weight = module + ".index_kpool_compress_gate";
  });
  for (BlockSpec& block : spec.blocks) {
    if (block.find<AttentionSpec>() == nullptr) continue;
    auto& attention = block.get<AttentionSpec>();
    if (attention.choice->count % rate != 0)
      config["index_topk"].reject("a multiple of index_kpool");
    attention.choice = {.count = attention.choice->count / rate, .block = rate, .adds_tail = true};
    attention.mla->norm.epsilon = attention.mla->query_norm.epsilon = spec.final_norm->epsilon;
  }
}

DecoderSpec describe(const Config& given) {
  const Config config = given.aliasing({{"num_local_experts", "n_routed_experts"}})
                            .defaulting({{"max_position_embeddings", 1048576},
                                         {"rms_norm_eps", 1e-5},
                                         {"routed_scaling_factor", 2.5},
                                         {"num_experts_per_tok", 8},
                                         {"q_lora_rank", 1536},
                                         {"qk_rope_head_dim", 0},
                                         {"qk_nope_head_dim", 256},
                                         {"v_head_dim", 256},
                                         {"index_n_heads", 32},
                                         {"linear_num_heads", 64}});
  require_option(config["qk_rope_head_dim"], 0);
  require_option(config["sliding_window"], Json());
  for (const char* key : {"mhc", "mla_use_nope"}) require_option(config[key], true);
  DecoderSpec spec = mla_model(config, /*rope=*/false);
  spec.mtp_blocks = read_mtp_blocks(config, 1);
  const std::vector<Json> types = read_per_block(config["layer_types"], spec);
  for (size_t i = 0; i < types.size(); ++i) {
    if (types[i].is_null() ? i % 4 == 3
                           : require_choice(types[i], {"linear_attention", "indexed_attention",
                                                       "full_attention"}) > 0)
      continue;
    DeltaNetSpec net = delta_attention(config, spec, spec.blocks[i].prefix + "self_attn.");
    net.main_layers = 6;  // vLLM fuses these.
    net.a_log.shape = {net.shape.value_heads};
    net.min_log_decay = read_min_log_decay(config);
    spec.blocks[i].replace<AttentionSpec>(std::move(net));
  }
  add_pooled_indexers(config, spec);
  deepseek_mixture(config, spec).add_to(spec, read_sparse_blocks(config, spec, 3));
  clamp_mlps(config, spec);
  add_mhc(spec, read_mhc(config, spec),
          {config.spelling(".", {"attn_hc.", "hc_attn_"}),
           config.spelling(".", {"ffn_hc.", "hc_ffn_"})});
  spec.final_mixer = std::make_shared<StreamMeanSpec>(spec.streams);
  return spec;
}

}  // namespace

Family glm5_next_family() {
  return {{"glm5_next_text"}, "Glm5NextText", describe, "", {"layer_types"}};
}

}  // namespace burnish
