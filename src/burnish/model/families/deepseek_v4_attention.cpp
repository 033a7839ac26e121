#include "model/families/deepseek_v4_attention.h"

#include "model/sublayers/compressed_attention.h"

namespace burnish {
namespace {

enum LayerType : size_t { kSliding, kSparse, kHeavy };
constexpr std::array kLayerTypes = {"sliding_attention", "compressed_sparse_attention",
                                    "heavily_compressed_attention"};

// `compress_ratios` may have more entries, for the MTP layers.
size_t read_layer_type(const Json& config, size_t block) {
  const Json list = config["layer_types"].or_else(config["compress_ratios"]);
  if (list.is_null()) return block >= 2 && block % 2 == 1 ? kSparse : kHeavy;
  const std::vector<Json> items = list.items();
  if (block >= items.size()) list.reject("one entry for each block");
  if (items[block].is_string())
    return require_choice(items[block], {kLayerTypes.begin(), kLayerTypes.end()});
  if (items[block].equals(0)) return kSliding;
  if (items[block].equals(4)) return kSparse;
  require_option(items[block], 128);
  return kHeavy;
}

// Blocks that compress their keys have another base, and only they are scaled.
RotarySpec add_rope_of(const Json& config, bool compresses, int64_t head_dim, DecoderSpec& spec) {
  const Json given = config["rope_scaling"].or_else(config["rope_parameters"]);
  const Json theta = config[compresses ? "compress_rope_theta" : "rope_theta"].or_else(
      compresses ? 160000 : 10000);
  Json settings = given[compresses ? "compress" : "main"];
  int64_t width = 0;
  if (settings.is_object()) {
    if (settings["rope_theta"].or_else(theta).number() != theta.number()) {
      throw Unsupported("{} differs from {}. vLLM reads the first, and transformers the second.",
                        theta.place(), settings["rope_theta"].place());
    }
    require_option(settings["truncate"], true);
    width = read_rotary_width(settings["partial_rotary_factor"], head_dim);
  } else {
    settings = compresses && given.is_object() ? given : plain_rope(theta);
    settings = settings.with("attention_factor", settings["attention_factor"].or_else(1));
    const Json share = config["partial_rotary_factor"];
    width = share.is_null() && config.contains("qk_rope_head_dim")
                ? config["qk_rope_head_dim"].integer(2, head_dim) / 2 * 2
                : read_rotary_width(share.or_else(0.125), head_dim);
  }
  require_choice(settings["rope_type"].or_else(settings["type"]).or_else("default"),
                 {"default", "yarn"});
  const Rope rope(Json::object({{"rope_parameters", settings.with("rope_theta", theta)}}), width,
                  read_context(config["max_position_embeddings"]));
  return add_rope_table(spec, rope, {head_dim, head_dim - width, true});
}

// Gives the published names, or those that the modules have in transformers.
struct Names {
  std::string at;
  bool is_published;

  std::string operator()(const char* published, const char* loaded) const {
    return at + (is_published ? published : loaded);
  }
};

// Returns the layers that give the keys and the gates, and completes `pooling`.
std::vector<LinearSpec> describe_compressor(const Names& name, const DecoderSpec& spec,
                                            KeyPoolingSpec& pooling) {
  pooling.name = name.at;
  pooling.position_bias = name("ape", "position_bias");
  pooling.norm = norms_of(spec, pooling.width)(name("norm", "kv_norm"));
  pooling.rotary->shape = {pooling.width, pooling.width - pooling.rotary->table.size(), true};
  return {{name("wkv", "kv_proj"), spec.width, pooling.inputs()},
          {name("wgate", "gate_proj"), spec.width, pooling.inputs()}};
}

void add_indexer(const Json& config, const Names& name, const DecoderSpec& spec,
                 CompressedAttentionSpec& attention) {
  const int64_t heads = config["index_n_heads"].or_else(64).integer(1, 1 << 12);
  IndexerSpec& indexer = attention.indexer.emplace();
  KeyPoolingSpec& pooling = indexer.pooling.emplace(*attention.pooling);
  pooling.width =
      require_size(config["index_head_dim"].or_else(128), attention.rotary.table.size());
  indexer.projections = describe_compressor(
      {name("indexer.compressor.", "compressor.indexer."), name.is_published}, spec, pooling);
  indexer.projections.push_back(
      {name("indexer.weights_proj", "compressor.indexer.scorer.weights_proj"), spec.width, heads});
  indexer.query_up = {name("indexer.wq_b", "compressor.indexer.q_b_proj"),
                      attention.query_up.inputs, heads * pooling.width};
  indexer.keys = {0, 0, pooling.inputs()};
  indexer.gates = {1, 0, pooling.inputs()};
  indexer.head_weights = {2, 0, heads};
  indexer.queries = {3, 0, heads * pooling.width};
  indexer.rotary = pooling.rotary;
  attention.choice = {.count = read_size(config["index_topk"].or_else(512)), .block = pooling.rate};
}

CompressedAttentionSpec sliding_attention(const Config& config, const Names& name,
                                          const DecoderSpec& spec) {
  CompressedAttentionSpec attention;
  attention.shape = read_heads(spec.width, config["num_attention_heads"], 1, config["head_dim"]);
  attention.shape.window = read_size(config["sliding_window"].or_else(128));
  const int64_t size = attention.shape.head_dim;
  const int64_t rank = read_size(config["q_lora_rank"].or_else(1024));
  const int64_t groups = read_size(config["o_groups"].or_else(8));
  if (attention.shape.heads * size % groups != 0)
    config["o_groups"].reject("a divisor of num_attention_heads * head_dim");
  const int64_t inner = groups * read_size(config["o_lora_rank"].or_else(1024));
  attention.query_down = {name("wq_a", "q_a_proj"), spec.width, rank};
  attention.query_norm = norms_of(spec, rank)(name("q_norm", "q_a_norm"));
  attention.query_up = {name("wq_b", "q_b_proj"), rank, attention.shape.heads * size};
  attention.keys = {name("wkv", "kv_proj"), spec.width, size};
  attention.key_norm =
      norms_of(spec, size)(name.at + config.spelling(".attn.", {"norm", "kv_norm"}));
  attention.sinks = name("attn_sink", "sinks");
  attention.output_down = {name("wo_a", "o_a_proj"), attention.query_up.outputs / groups, inner};
  attention.output = {name("wo_b", "o_b_proj"), inner, spec.width};
  return attention;
}

}  // namespace

void add_compressed_attention(const Config& config, DecoderSpec& spec) {
  require_option(config["num_key_value_heads"], 1);
  const bool is_published = !config.has_tensor(".self_attn.");
  const int64_t head_dim = read_size(config["head_dim"]);
  const RotarySpec plain = add_rope_of(config, false, head_dim, spec);
  const RotarySpec scaled = add_rope_of(config, true, head_dim, spec);
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    const Names name{spec.blocks[i].prefix + (is_published ? "attn." : "self_attn."), is_published};
    auto& attention = spec.blocks[i].replace<AttentionSpec>(sliding_attention(config, name, spec));
    const size_t type = read_layer_type(config, i);
    attention.rotary = type == kSliding ? plain : scaled;
    if (type == kSliding) continue;
    const Json rate = config[type == kSparse ? "compress_rate_csa" : "compress_rate_hca"]
                          .or_else(config["compress_rates"][kLayerTypes.at(type)])
                          .or_else(type == kSparse ? 4 : 128);
    attention.pooling = {"", read_size(rate), head_dim, type == kSparse, "", {}, scaled};
    attention.pooling_layers =
        describe_compressor({name.at + "compressor.", is_published}, spec, *attention.pooling);
    if (type == kSparse) add_indexer(config, name, spec, attention);
  }
}

}  // namespace burnish
