#include "model/families/llama_parts.h"

#include <algorithm>

#include "base/text.h"

namespace burnish {
namespace {

constexpr int64_t kMaxExperts = 1 << 18;  // The limit counts the experts of all blocks together.

const std::string& first_present(const Json& config, const std::vector<std::string>& keys) {
  const auto found = std::ranges::find_if(keys, std::bind_front(&Json::contains, &config));
  return found != keys.end() ? *found : keys[0];
}

}  // namespace

Config text_config(const Config& config) {
  if (!config.contains("text_config")) return config;
  Config text{config["text_config"], config.has_tensor};
  if (!config.contains("tie_word_embeddings")) return text;
  return {text.with("tie_word_embeddings", config["tie_word_embeddings"]), config.has_tensor};
}

DecoderSpec describe_text_model(const Config& config, const char* type,
                                const Json::Members& defaults) {
  const Json given = config["text_config"]["model_type"].or_else("llama");
  const std::string name = type != nullptr ? type : given.string();
  const std::vector<std::string> like_llama = {"llama", "mistral", "phi3",
                                               "qwen2", "qwen3",   "gemma2"};
  if (type == nullptr && std::ranges::count(like_llama, name) == 0) {
    throw Unsupported("{} is {}, and this version runs this tower only before {}.", given.place(),
                      given.dump().substr(0, 80), list_of(like_llama));
  }
  Config text = text_config(config).defaulting(defaults);
  // A `text_config` may list only what differs from its class's defaults.
  if (name == "llama" || name == "mistral") {
    text = text.defaulting({{"hidden_size", 4096},
                            {"intermediate_size", name == "llama" ? 11008 : 14336},
                            {"num_hidden_layers", 32},
                            {"num_attention_heads", 32},
                            {"vocab_size", 32000}});
  }
  if (given.equals("qwen2") || given.equals("qwen3")) {
    text = text.defaulting({{"hidden_size", 4096},
                            {"intermediate_size", 22016},
                            {"num_hidden_layers", 32},
                            {"num_attention_heads", 32},
                            {"vocab_size", 151936}});
  }
  for (const char* key : {"hidden_size", "num_attention_heads", "vocab_size"}) {
    if (!text.contains(key))
      throw Unsupported("{} is missing, and this version needs it to run the model.",
                        text[key].place());
  }
  // Only a top-level Mistral config becomes Ministral in transformers.
  if (name == "mistral") static_cast<Json&>(text) = text.without("layer_types");
  DecoderSpec spec = describe_model(
      Config{text.without("architectures").with("model_type", name), config.has_tensor});
  spec.tied = spec.tied || config["text_config"]["tie_word_embeddings"].equals(true);
  return spec;
}

std::optional<std::string> outer_prefix(const Config& config, const std::string& module) {
  if (!config.has_tensor(module)) return std::nullopt;
  return config.has_tensor("model." + module) ? "model." : "";
}

int32_t read_image_token(const Json& config, int64_t default_id) {
  return static_cast<int32_t>(config["image_token_index"]
                                  .or_else(config["image_token_id"])
                                  .or_else(default_id)
                                  .integer(0, INT32_MAX));
}

Config with_activation(const Config& config, const char* key, const char* if_absent) {
  const Json name = config[key].or_else(if_absent);
  read_activation(name);  // An unknown function is reported under its own key.
  return config.setting("hidden_act", name);
}

MlpSizes mlp_sizes(const Json& config, const char* inner_key) {
  return {read_size(config["hidden_size"]), read_size(config[inner_key]),
          read_activation(config["hidden_act"].or_else("silu"))};
}

DecoderSpec llama_like(const Config& config, const LlamaVariant& variant) {
  // transformers has spelled a language model beside towers in several ways.
  std::string outer = config.has_tensor("language_model.model.") ? "language_model." : "";
  std::string model = outer + "model.";
  // A multimodal base model has no outer `model.`, and question answering keeps an older prefix.
  for (const std::string inner : {"language_model.", "text_model.", "transformer."}) {
    if (config.has_tensor(inner + "norm.") && config.has_tensor(inner + "layers.")) model = inner;
  }
  for (const char* inner : {"model.language_model.", "model.text_model."}) {
    if (config.has_tensor(inner)) model = inner;
  }
  if (config.has_tensor("thinker.model.")) {
    outer = "thinker.";
    model = outer + config.spelling(outer, {"model.language_model.", "model."});
  }
  // vLLM gives these layers a bias in more architectures than transformers does.
  if (!variant.attention_biases.inner) {
    for (const char* key : {"attention_bias", "qkv_bias", "bias"})
      require_option(config[key], false);
  }
  if (!variant.mlp_bias) require_option(config["mlp_bias"], false);
  MlpSizes sizes = mlp_sizes(config, "intermediate_size");
  sizes.bias = variant.mlp_bias;
  const int64_t width = sizes.width;
  const AttentionShape shape = read_heads(width, config["num_attention_heads"],
                                          config["num_key_value_heads"], config["head_dim"]);
  const Norms norm{NormKind::kRms, width, read_epsilon(config["rms_norm_eps"].or_else(1e-6)), false,
                   variant.adds_one};
  // transformers saves the language model of Kimi K2.5 with the name of its tower's blocks.
  const std::string blocks = config.spelling("language_model.model.", {"blocks.", "layers."});
  DecoderSpec spec =
      outer_layers({model, blocks.c_str(), "embed_tokens", "norm", outer + "lm_head"}, norm,
                   config["vocab_size"], config["max_position_embeddings"],
                   config["tie_word_embeddings"].or_else(false));
  const Json share = Rope::setting(config, "partial_rotary_factor");
  if (variant.rope && !variant.partial_rotary) require_option(share, 1);
  for (BlockSpec& block : add_blocks(spec, config["num_hidden_layers"])) {
    if (!config.only_block.empty()) block.prefix = config.only_block;
    const std::string& at = block.prefix;
    block.add({norm(at + "input_layernorm")}, separate_attention(at + "self_attn.", "o_proj", width,
                                                                 shape, variant.attention_biases));
    block.add({norm(at + "post_attention_layernorm")}, gated_mlp(at + "mlp.", sizes));
  }
  if (variant.rope) {
    add_rope(spec, {config, read_rotary_width(share, shape.head_dim), spec.context, variant.theta},
             {shape.head_dim});
  }
  return spec;
}

Norms norms_of(const DecoderSpec& spec, int64_t width) {
  return {NormKind::kRms, width > 0 ? width : spec.width, spec.final_norm->epsilon, false,
          spec.final_norm->adds_one};
}

void add_head_norms(DecoderSpec& spec, bool across_heads) {
  for (BlockSpec& block : spec.blocks) {
    auto& attention = block.get<AttentionSpec>();
    const AttentionShape& shape = attention.shape;
    const auto norm = [&](int64_t heads, const char* name) {
      return norms_of(spec, (across_heads ? heads : 1) * shape.head_dim)(attention.name() + name);
    };
    attention.query_norm = norm(shape.heads, ".q_norm");
    attention.key_norm = norm(shape.kv_heads, ".k_norm");
  }
}

void add_output_norms(DecoderSpec& spec) {
  const Norms norm = norms_of(spec);
  for (BlockSpec& block : spec.blocks) {
    block.sublayers[0].output_norm = norm(block.prefix + "post_attention_layernorm");
    block.sublayers[1].pre_norm = norm(block.prefix + "pre_feedforward_layernorm");
    block.sublayers[1].output_norm = norm(block.prefix + "post_feedforward_layernorm");
  }
}

AttentionSpec& resize_attention(BlockSpec& block, const AttentionShape& shape) {
  auto& attention = block.get<AttentionSpec>();
  const int64_t window = attention.shape.window;
  attention = separate_attention(attention.name() + ".", "o_proj", attention.output.outputs, shape,
                                 {attention.projections[0].bias, attention.output.bias});
  attention.shape.window = window;
  return attention;
}

Config block_config(const Config& config, int64_t block, const std::vector<std::string>& keys) {
  Config own = config;
  for (const auto& [number, overrides] :
       config["per_layer_config"].or_else(Json::object({})).members()) {
    if (std::strtoll(number.c_str(), nullptr, 10) != block) continue;
    for (const auto& [key, value] : overrides.members()) {
      if (std::ranges::count(keys, key) == 0)
        throw Unsupported("{} is set for one layer, and this version allows that only for {}.",
                          value.place(), list_of(keys));
      own = own.setting(key, value);
    }
  }
  return own;
}

std::vector<Json> read_per_block(const Json& entry, const DecoderSpec& spec) {
  if (entry.is_null()) return std::vector<Json>(spec.blocks.size());
  std::vector<Json> items = entry.items();
  if (items.size() != spec.blocks.size() &&
      std::ssize(items) != std::ssize(spec.blocks) + spec.mtp_blocks)
    entry.reject("one entry for each block");
  items.resize(spec.blocks.size());
  return items;
}

Json plain_rope(const Json& theta, const Json& share) {
  return Json::object(
      {{"rope_type", "default"}, {"rope_theta", theta}, {"partial_rotary_factor", share}});
}

Json with_scaling_of_full_blocks(const Json& config, const Json& defaults) {
  const Json by_type = config["rope_parameters"].or_else(Json::object({}));
  Json full = by_type["full_attention"].or_else(defaults);
  for (const auto& [key, value] : config["rope_scaling"].or_else(Json::object({})).members())
    full = full.with(key, value);
  return config.with("rope_parameters", by_type.with("full_attention", full));
}

void add_ropes_by_type(const Json& config, DecoderSpec& spec, const Json& full_defaults,
                       const Json& sliding_defaults) {
  // Blocks of one kind may still differ in their head sizes.
  std::map<std::pair<bool, int64_t>, RotarySpec> tables;
  const int64_t context = spec.context;
  for (BlockSpec& block : spec.blocks) {
    auto& attention = block.get<AttentionSpec>();
    const std::pair kind = {attention.shape.window > 0, attention.shape.head_dim};
    if (!tables.contains(kind)) {
      const Json& defaults = kind.first ? sliding_defaults : full_defaults;
      const Json settings = config["rope_parameters"][attention.layer_type()].or_else(defaults);
      // transformers does not look for `truncate` in these sections, and vLLM does.
      require_option(settings["truncate"], true);
      const bool whole = settings["rope_type"].equals("proportional");
      if (!whole && (defaults["partial_rotary_factor"].is_null() ||
                     defaults["rope_type"].equals("proportional")))
        require_option(settings["partial_rotary_factor"], 1);
      const int64_t width =
          read_rotary_width(whole ? Json() : settings["partial_rotary_factor"], kind.second);
      const Rope rope(Json::object({{"rope_parameters", settings}}), width, context,
                      defaults["rope_theta"].positive_number());
      tables[kind] = add_rope_table(spec, rope, {kind.second});
    }
    attention.rotary = tables[kind];
  }
}

std::vector<bool> read_layer_types(const Json& config, const DecoderSpec& spec,
                                   const std::string& special,
                                   const std::function<bool(int64_t block)>& by_default) {
  std::vector<bool> result;
  for (const Json& type : read_per_block(config["layer_types"], spec)) {
    result.push_back(type.is_null() ? by_default(std::ssize(result))
                                    : require_choice(type, {"full_attention", special}) == 1);
  }
  return result;
}

void apply_windows(const Json& config, DecoderSpec& spec,
                   const std::function<bool(int64_t block)>& by_default) {
  const std::vector<bool> slides = read_layer_types(config, spec, "sliding_attention", by_default);
  for (size_t i = 0; i < slides.size(); ++i)
    spec.blocks[i].get<AttentionSpec>().shape.window = slides[i] ? read_window(config, 4096) : 0;
}

void apply_qwen_windows(const Json& config, DecoderSpec& spec) {
  if (!config["use_sliding_window"].or_else(false).boolean()) return;
  const int64_t first = config["max_window_layers"].or_else(28).integer(0, kMaxBlocks);
  apply_windows(config, spec, [&](int64_t block) { return block >= first; });
}

Mixture::Mixture(const Json& config, DecoderSpec& spec, const std::vector<std::string>& count_keys,
                 const char* inner_key)
    : count(config[first_present(config, count_keys)].integer(
          1, kMaxExperts / std::ssize(spec.blocks))),
      sizes(mlp_sizes(config, inner_key)),
      rule{config["num_experts_per_tok"].integer(1, count),
           config["norm_topk_prob"].or_else(false).boolean()} {
  spec.expert_count_key = first_present(config, count_keys);
}

ExpertsSpec Mixture::operator()(const std::string& module, const char* router) const {
  ExpertsSpec spec;
  spec.name = module + "experts";
  spec.router = {module + router, sizes.width, count, sizes.bias};
  spec.rule = rule;
  if (!choice_bias.empty()) spec.choice_bias = module + choice_bias;
  if (shared_inner > 0)
    spec.shared = gated_mlp(module + shared_module, {sizes.width, shared_inner, sizes.activation});
  for (int64_t i = 0; i < count; ++i)
    spec.experts.push_back(gated_mlp(fmt::format("{}.{}.", spec.name, i), sizes, names));
  return spec;
}

void Mixture::route_by_sigmoid(const Json& factor, std::string bias_name) {
  rule.scoring = RoutingRule::kSigmoid;
  rule.normalizes = true;
  rule.factor = read_multiplier(factor);
  rule.group_top_k = 2;
  choice_bias = std::move(bias_name);
}

void Mixture::read_groups(const Json& config) {
  rule.groups = config["n_group"].or_else(1).integer(1, count / rule.group_top_k);
  if (count % rule.groups != 0) config["n_group"].reject("a divisor of the number of experts");
  rule.top_groups = config["topk_group"].or_else(1).integer(
      ceil_div(rule.top_k, count / rule.groups), rule.groups);
}

void Mixture::add_to(DecoderSpec& spec, const std::vector<bool>& sparse, const std::string& module,
                     const std::string& router) const {
  for (size_t i = 0; i < spec.blocks.size(); ++i) {
    BlockSpec& block = spec.blocks[i];
    if (sparse[i]) block.replace<MlpSpec>((*this)(block.prefix + module, router.c_str()));
  }
}

std::vector<bool> read_sparse_blocks(const Json& config, const DecoderSpec& spec,
                                     const Json& first) {
  std::vector<bool> sparse;
  for (const Json& type : read_per_block(config["mlp_layer_types"], spec)) {
    sparse.push_back(type.is_null() ? std::ssize(sparse) >= first.integer(0, kMaxBlocks)
                                    : require_choice(type, {"dense", "sparse"}) == 1);
  }
  return sparse;
}

void add_qwen_experts(const Json& config, DecoderSpec& spec, bool has_shared_expert) {
  if (config["num_experts"].equals(0)) return;
  const Mixture mixture(config, spec, {"num_experts", "num_local_experts"},
                        "moe_intermediate_size");
  const int64_t step = read_block_count(config["decoder_sparse_step"].or_else(1));
  const std::vector<int64_t> dense =
      read_block_numbers(config["mlp_only_layers"].or_else(Json::array({})));
  for (int64_t i = step - 1; i < std::ssize(spec.blocks); i += step) {
    if (std::count(dense.begin(), dense.end(), i) > 0) continue;
    const std::string at = spec.blocks[i].prefix + "mlp.";
    ExpertsSpec& moe = spec.blocks[i].replace<MlpSpec>(mixture(at));
    if (!has_shared_expert) continue;
    moe.shared =
        gated_mlp(at + "shared_expert.", mlp_sizes(config, "shared_expert_intermediate_size"));
    moe.shared_gate = {at + "shared_expert_gate", spec.width, 1};
  }
}

}  // namespace burnish
