// Qwen3.8-Flash-Next: Qwen3.5's mixture of experts with sparse attention, gated residual streams in
// place of norms, and n-gram embeddings.

#include "model/families/delta_nets.h"
#include "model/families/ngram_tables.h"
#include "model/sublayers/hyper_connections.h"

namespace burnish {
namespace {

void add_indexer(const Config& config, const DecoderSpec& spec, AttentionSpec& attention) {
  require_option(config["indexer_kv_heads"], 1);
  const int64_t size = require_size(config["indexer_head_dim"], attention.rotary->table.size());
  const int64_t queries = config["indexer_n_heads"].integer(1, 1 << 12) * size;
  const int64_t rate = read_size(config["indexer_compress_ratio"]);
  const int64_t budget = config["indexer_budget"].integer(rate, INT32_MAX);
  const std::string at = attention.name() + ".indexer.";
  attention.choice = {.count = budget / rate, .block = rate, .adds_tail = true};
  IndexerSpec& indexer = attention.indexer.emplace();
  indexer.projections = {{at + "index_qk_proj", spec.width, queries + size}};
  indexer.queries = {0, 0, queries};
  indexer.keys = {0, queries, size};
  indexer.query_norm = norms_of(spec, size)(at + "q_layernorm");
  indexer.rotary = {attention.rotary->table, {size}};
  indexer.pooling = {
      at, rate, size, false, "", norms_of(spec, size)(at + "k_layernorm"), indexer.rotary};
}

// The published configs call sparse attention "full_attention".
Config with_plain_layer_types(const Config& config) {
  if (config["layer_types"].is_null()) return config;
  return config.setting(
      "layer_types", Json::array(map_to_vector(config["layer_types"].items(), [](const Json& type) {
        return type.equals("indexed_attention") ? Json("full_attention") : type;
      })));
}

DecoderSpec describe(const Config& given) {
  const Config config = with_plain_layer_types(given).defaulting(
      {{"num_key_value_heads", 2}, {"norm_topk_prob", true}, {"partial_rotary_factor", 1}});
  DecoderSpec spec = qwen_hybrid(config, /*fuses=*/false);
  add_qwen_experts(config.dropping({"decoder_sparse_step", "mlp_only_layers"}), spec, true);
  const bool sigmoid_gates =
      require_choice(config["output_gate_type"].or_else("silu"), {"silu", "sigmoid"}) == 1;
  GatedResidualSpec residual;
  residual.streams = spec.streams = config["hc_count"].or_else(4).integer(2, 64);
  residual.width = spec.width;
  residual.rank = read_size(config["hc_lowrank"].or_else(320));
  residual.norm_epsilon = spec.final_norm->epsilon;
  for (BlockSpec& block : spec.blocks) {
    if (block.find<AttentionSpec>() != nullptr) {
      add_indexer(config, spec, block.get<AttentionSpec>());
    } else if (sigmoid_gates) {
      block.get<DeltaNetSpec>().gate_activation = Activation::kSigmoid;
    }
    for (const int i : {0, 1}) {
      residual.module = block.prefix + (i == 0 ? "attn" : "mlp") + "_hyper_connection.";
      block.sublayers[i].hyper_connection = std::make_shared<GatedResidualSpec>(residual);
      block.sublayers[i].pre_norm.reset();
    }
  }
  add_ngram_embeddings(config, spec);
  residual.module = spec.base_prefix + "hyper_connection_mixer.";
  residual.has_output = false;
  spec.final_mixer = std::make_shared<GatedResidualSpec>(residual);
  spec.final_norm.reset();
  return spec;
}

}  // namespace

Family qwen4_exp_family() {
  return {{"qwen4_exp_text"}, "Qwen4ExpText", describe, "", {"layer_types"}};
}

}  // namespace burnish
