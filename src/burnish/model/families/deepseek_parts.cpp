#include "model/families/deepseek_parts.h"

namespace burnish {
namespace {

// RoPE rotates the last `rope_dim` values of each head.
AttentionSpec mla_attention(const Json& config, const std::string& at, int64_t width,
                            int64_t rope_dim) {
  const int64_t heads = read_size(config["num_attention_heads"]);
  const int64_t nope_dim = config["qk_nope_head_dim"].or_else(128).integer(1, 1 << 14);
  const int64_t values = require_size(config["v_head_dim"].or_else(128), 1, nope_dim + rope_dim);
  const int64_t rank = read_size(config["kv_lora_rank"].or_else(512));
  const bool bias = config["attention_bias"].or_else(false).boolean();
  const auto norm = [&](const char* name, int64_t size) {
    return NormSpec{at + name, NormKind::kRms, size, 1e-6F};
  };
  AttentionSpec attention;
  attention.projections = {{at + "q_proj", width, heads * (nope_dim + rope_dim)},
                           {at + "kv_b_proj", rank, heads * (nope_dim + values)}};
  attention.queries = {0, 0, heads * (nope_dim + rope_dim)};
  attention.keys = {1, 0, nope_dim, heads, nope_dim + values};
  attention.values = {1, nope_dim, values, heads, nope_dim + values};
  attention.output = {at + "o_proj", heads * values, width, bias};
  attention.shape = read_heads(width, heads, {}, nope_dim + rope_dim);
  attention.mla = MlaSpec{.down = {at + "kv_a_proj_with_mqa", width, rank + rope_dim, bias},
                          .norm = norm("kv_a_layernorm", rank)};
  if (config["q_lora_rank"].is_null()) return attention;
  const int64_t query_rank = read_size(config["q_lora_rank"]);
  attention.mla->query_down = {at + "q_a_proj", width, query_rank, bias};
  attention.mla->query_norm = norm("q_a_layernorm", query_rank);
  attention.projections[0] = {at + "q_b_proj", query_rank, attention.queries.width()};
  return attention;
}

IndexerSpec indexer_of(const Json& config, const AttentionSpec& attention) {
  const std::string at = attention.name() + ".indexer.";
  const int64_t width = attention.output.outputs;
  const int64_t heads = config["index_n_heads"].integer(1, 1 << 12);
  const int64_t size = require_size(config["index_head_dim"].or_else(128),
                                    attention.rotary ? attention.rotary->table.size() : 1);
  IndexerSpec indexer;
  indexer.projections = {{at + "wk", width, size}, {at + "weights_proj", width, heads}};
  indexer.query_up = {at + "wq_b", read_size(config["q_lora_rank"]), heads * size};
  indexer.keys = {0, 0, size};
  indexer.head_weights = {1, 0, heads};
  indexer.queries = {2, 0, heads * size};
  indexer.key_norm = Norms{NormKind::kLayer, size, 1e-6F}(at + "k_norm");
  if (attention.rotary) indexer.rotary = {attention.rotary->table, {size}};
  return indexer;
}

// YaRN's mscale multiplies both queries and keys, so the scores get its square.
float score_gain(const Json& config) {
  const Json type = Rope::setting(config, "rope_type").or_else(Rope::setting(config, "type"));
  if (type.or_else("default").equals("default")) return 1;
  const double slope = Rope::setting(config, "mscale_all_dim").or_else(0).number();
  const double factor = std::max(Rope::setting(config, "factor").or_else(1).number(), 1.0);
  return static_cast<float>(std::pow(1 + 0.1 * slope * std::log(factor), 2));
}

}  // namespace

DecoderSpec mla_model(const Config& config, bool rope) {
  const Json rope_dim = config["qk_rope_head_dim"].or_else(64);
  DecoderSpec spec = llama_like(config.setting("head_dim", rope ? rope_dim : Json(2)),
                                {.attention_biases = read_attention_biases(config),
                                 .mlp_bias = config["mlp_bias"].or_else(false).boolean(),
                                 .rope = rope});
  for (BlockSpec& block : spec.blocks) {
    const std::optional<RotarySpec> rotary = block.get<AttentionSpec>().rotary;
    AttentionSpec& attention = block.replace<AttentionSpec>(mla_attention(
        config, block.prefix + "self_attn.", spec.width, rope_dim.integer(0, 1 << 14)));
    if (!rotary) continue;
    const int64_t size = attention.shape.head_dim;
    attention.rotary = {
        rotary->table,
        {size, size - rotary->table.size(), config["rope_interleave"].or_else(true).boolean()}};
    attention.shape.scale *= score_gain(config);
  }
  return spec;
}

Mixture deepseek_mixture(const Config& config, DecoderSpec& spec) {
  require_option(config["scoring_func"], "sigmoid");
  require_option(config["topk_method"], "noaux_tc");
  require_option(config["mlp_bias"], false);
  Mixture mixture(config, spec, {"n_routed_experts", "num_local_experts", "num_experts"},
                  "moe_intermediate_size");
  mixture.route_by_sigmoid(config["routed_scaling_factor"]);
  mixture.rule.normalizes =
      config.defaulting({{"norm_topk_prob", true}})["norm_topk_prob"].or_else(false).boolean();
  mixture.read_groups(config);
  mixture.shared_inner =
      mixture.sizes.inner *
      config.defaulting({{"n_shared_experts", 1}})["n_shared_experts"].or_else(0).integer(0, 64);
  return mixture;
}

std::vector<bool> deepseek_sparse_blocks(const Json& config, const DecoderSpec& spec) {
  const int64_t first = config["first_k_dense_replace"].or_else(0).integer(0, kMaxBlocks);
  const int64_t period = read_block_count(config["moe_layer_freq"].or_else(1));
  std::vector<bool> sparse;
  for (int64_t i = 0; i < std::ssize(spec.blocks); ++i)
    sparse.push_back(i >= first && i % period == 0);
  return sparse;
}

std::vector<bool> read_indexer_sharing(const Json& config, const DecoderSpec& spec) {
  const Json pattern = config["index_topk_pattern"];
  const Json types = config["indexer_types"].or_else(pattern.is_string() ? Json() : pattern);
  const std::string letters = pattern.is_string() ? pattern.string() : "";
  if (!letters.empty() && letters.size() < spec.blocks.size())
    pattern.reject("an F or an S for each block");
  const int64_t period =
      std::max<int64_t>(config["index_topk_freq"].or_else(1).integer(0, kMaxBlocks), 1);
  const int64_t offset = config["index_skip_topk_offset"].or_else(2).integer(0, kMaxBlocks);
  std::vector<bool> shares;
  for (const Json& type : read_per_block(types, spec)) {
    const int64_t i = std::ssize(shares);
    const bool by_rule =
        letters.empty() ? std::max<int64_t>(i - offset + 1, 0) % period != 0 : letters[i] == 'S';
    shares.push_back(type.is_null() ? by_rule : require_choice(type, {"full", "shared"}) == 1);
  }
  if (shares[0]) types.or_else(pattern).reject("an indexer in the first block");
  return shares;
}

void add_indexers(const Json& config, DecoderSpec& spec, const std::vector<bool>& shares,
                  const std::function<void(IndexerSpec&)>& adjust) {
  AttentionSpec* chooser = nullptr;
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    if (spec.blocks[i].find<AttentionSpec>() == nullptr) continue;
    auto& attention = spec.blocks[i].get<AttentionSpec>();
    attention.choice = KeyChoice{read_size(config["index_topk"].or_else(2048))};
    if (!shares[i]) {
      chooser = &attention;
      adjust(attention.indexer.emplace(indexer_of(config, attention)));
    } else if (chooser == nullptr) {
      config["indexer_types"].reject("an indexer in the first block with sparse attention");
    } else {
      chooser->sends_choice = true;
    }
  }
}

MhcSpec read_mhc(const Json& config, DecoderSpec& spec) {
  MhcSpec mhc;
  mhc.streams = spec.streams = config["hc_mult"].or_else(4).integer(1, 64);
  mhc.width = spec.width;
  mhc.norm_epsilon = spec.final_norm->epsilon;
  mhc.epsilon = read_epsilon(config["hc_eps"].or_else(1e-6));
  mhc.sinkhorn_iterations = config["hc_sinkhorn_iters"].or_else(20).integer(1, 1000);
  return mhc;
}

void add_mhc(DecoderSpec& spec, MhcSpec mhc, const std::array<std::string, 2>& prefixes) {
  for (BlockSpec& block : spec.blocks) {
    for (size_t i = 0; i < prefixes.size(); ++i) {
      mhc.prefix = block.prefix + prefixes[i];
      block.sublayers[i].hyper_connection = std::make_shared<MhcSpec>(mhc);
    }
  }
}

void add_final_mhc(DecoderSpec& spec, MhcSpec mhc, const std::string& prefix) {
  mhc.prefix = spec.base_prefix + prefix;
  mhc.parts = MhcSpec::kInput;
  spec.final_mixer = std::make_shared<MhcSpec>(std::move(mhc));
}

void clamp_mlps(const Json& config, DecoderSpec& spec, bool only_routed) {
  require_option(config["hidden_act"], "silu");
  const auto limit = static_cast<float>(config["swiglu_limit"].or_else(10).positive_number());
  const auto clamp = [&](MlpSpec& mlp) {
    mlp.activation = {Activation::kSiluOfCapped, limit};
    mlp.up_activation = {Activation::kClamp, limit};
  };
  for (BlockSpec& block : spec.blocks) {
    if (block.find<MlpSpec>() != nullptr) {
      if (!only_routed) clamp(block.get<MlpSpec>());
      continue;
    }
    auto& mixture = block.get<ExpertsSpec>();
    std::ranges::for_each(mixture.experts, clamp);
    if (mixture.shared && !only_routed) clamp(*mixture.shared);
  }
}

int64_t read_mtp_blocks(const Json& config, int64_t if_absent) {
  return config["num_nextn_predict_layers"].or_else(if_absent).integer(0, kMaxBlocks);
}

}  // namespace burnish
