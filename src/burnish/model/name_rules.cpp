#include "model/name_rules.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "quant/names/spelling.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

struct Rule {
  std::optional<Role> role;  // Unset if such a module cannot be quantized.
  const char* noun;
  const char* pattern;  // Python reads it too, from the output's config.
};

// A matrix whose module has one of these names stays dense by default. The first match counts.
constexpr auto kRoleRules = std::to_array<Rule>({
    {Role::kTower, "tower or projector layer",
     R"(re:(.*\.)?(visual|vision\w*|audio\w*|\w+_tower|\w+_projector|connector|embed_vision|embed_audio)(\.|$))"},
    {Role::kMtp, "MTP layer", R"(re:(.*\.)?(mtp\w*|eh_proj)(\.|$))"},
    {Role::kHead, "head",
     R"(re:((.*\.)?(\w*lm_head|head|embed_out|output_layer|score|classifier|predictions\.decoder|vocab_projector)|output|proj_out|decoder$)(\.|$))"},
    {Role::kRouter, "router",
     R"(re:(.*\.)?(gate|router|shared_expert_gate)(\.(gate|layer|wg|proj))?$)"},
    {Role::kEmbedding, "embedding",
     R"(re:(.*\.)?(\w*embed\w*|\w+_emb|emb|wte|wpe|shared|relative_attention_bias)(\.\d+)?$)"},
    {std::nullopt, "norm", R"(re:.*norm\w*$)"},
});

using NamedLayers = std::map<std::string, LinearLayer>;

bool is_float_matrix(const StoredWeight& weight) {
  return is_weight_type(weight.dtype) && weight.shape.size() == 2 && weight.bytes() > 0;
}

NamedLayers find_matrices(const StoredWeights& weights, bool conv1d) {
  NamedLayers layers;
  for (const auto& [name, weight] : weights.all()) {
    if (!name.ends_with(".weight") || !is_float_matrix(weight)) continue;
    const std::string module = without_weight(name);
    LinearLayer layer{module, module, Slice(weight)};
    layer.conv1d = conv1d && module.find(".c_") != std::string::npos;
    if (layer.conv1d && !weight.layer) layer.weight = layer.weight.transposed();
    layers.emplace(module, layer);
  }
  for (const auto& [name, layer] : find_stacked_layers(weights))
    layers.emplace(name, LinearLayer{name, name, layer.weight, layer.bias});
  return layers;
}

// Returns the names in a layer's fused set, which may hold only that layer.
std::vector<std::string> set_of(const std::string& name, const NamedLayers& layers) {
  // Sibling layers that vLLM usually fuses. A set counts if its first two layers exist. The facts
  // about an architecture may add others.
  static const std::vector<std::vector<std::string>> kFusedNames = {
      {"q_proj", "k_proj", "v_proj"},
      {"gate_proj", "up_proj"},
      {"w1", "w3"},
      {"q_a_proj", "kv_a_proj_with_mqa"},
      {"wq_a", "wkv_a_with_mqa"},
      {"q_a_proj", "kv_proj"},
      {"wq_a", "wkv"},
      {"wkv", "wgate"},
  };
  const std::string parent = name.substr(0, name.rfind('.') + 1);
  for (const std::vector<std::string>& leaves : kFusedNames) {
    if (std::count(leaves.begin(), leaves.end(), name.substr(parent.size())) == 0 ||
        !layers.contains(parent + leaves[0]) || !layers.contains(parent + leaves[1])) {
      continue;
    }
    std::vector<std::string> set;
    for (const std::string& leaf : leaves) {
      if (layers.contains(parent + leaf)) set.push_back(parent + leaf);
    }
    return set;
  }
  return {name};
}

// Moves all of `layers` into fused sets.
void gather_sets(const Architecture& architecture, NamedLayers& layers,
                 std::vector<std::vector<LinearLayer>>& sets) {
  std::map<std::string, std::string> module_in_vllm;
  std::map<std::string, std::vector<std::string>> fused;  // The key is vLLM's module.
  for (const auto& [name, layer] : layers) {
    const std::optional<LayerFacts> facts =
        is_expert(name) ? std::nullopt : architecture.layer(name);
    if (facts && !facts->vllm_module().empty())
      fused[module_in_vllm[name] = facts->vllm_module()].push_back(name);
  }
  while (!layers.empty()) {
    std::vector<LinearLayer>& set = sets.emplace_back();
    std::vector<std::string> names = set_of(layers.begin()->first, layers);
    for (size_t i = 0; i < names.size(); ++i) {
      auto layer = layers.extract(names[i]);
      if (!layer) continue;
      set.push_back(std::move(layer.mapped()));
      if (const auto module = module_in_vllm.find(names[i]); module != module_in_vllm.end())
        names.insert(names.end(), fused[module->second].begin(), fused[module->second].end());
    }
  }
}

// The blocks past those that the config counts are MTP layers, if the config says that it has any.
std::optional<int64_t> first_mtp_block(const Json& config) {
  const Json text = text_config_of(config);
  const auto counts_mtp = [](const Json::Members::value_type& member) {
    return member.first.find("nextn") != std::string::npos ||
           member.first.find("mtp") != std::string::npos;
  };
  const int64_t blocks = std::atoll(text["num_hidden_layers"].dump().substr(0, 9).c_str());
  if (blocks <= 0 || std::ranges::none_of(text.members(), counts_mtp)) return std::nullopt;
  return blocks;
}

// Returns whether a module has a role that its pattern above misses. Most such roles come from the
// facts about the architecture, or from its config.
bool has_known_role(const Architecture& architecture, std::optional<int64_t> first_mtp,
                    const std::string& name, std::optional<Role> role) {
  if (role == Role::kHead) return name == "qa_outputs";
  if (role != Role::kMtp && role != Role::kEmbedding) return false;
  const std::optional<LayerFacts> facts = architecture.layer(name);
  if (facts && facts->kind == (role == Role::kMtp ? LayerFacts::kMtp : LayerFacts::kEmbedding))
    return true;
  if (role != Role::kMtp || !first_mtp) return false;
  const auto [pattern, indices] = split_indices(without_prefixes(name));
  return pattern.starts_with("layers.#.") && indices[0] >= *first_mtp;
}

void keep_dense(const std::vector<std::string>& names, const char* noun, NamedLayers& layers,
                LayerIndex& layer_index, Log& log) {
  if (names.empty()) return;
  log.note("  {}, dense by default: {}", count_of(std::ssize(names), noun), list_of(names, 2));
  for (const std::string& name : names) layers.erase(name);
  layer_index.ignored.insert(layer_index.ignored.end(), names.begin(), names.end());
}

// Outside the numbered blocks, a matrix with a row for each token is an embedding or a head.
void keep_token_tables_dense(const Json& config, NamedLayers& layers, LayerIndex& layer_index,
                             Log& log) {
  const Json size = config["padded_vocab_size"].or_else(config["vocab_size"]);
  std::vector<std::string> names;
  for (const auto& [name, layer] : layers) {
    if (size.equals(layer.weight.rows()) && name.find_first_of("0123456789") == std::string::npos) {
      names.push_back(name);
    }
  }
  keep_dense(names, "token table", layers, layer_index, log);
}

void keep_dense_by_role(const Source& source, std::span<const Rule> rules, NamedLayers& layers,
                        LayerIndex& layer_index, Log& log) {
  const std::optional<int64_t> first_mtp = first_mtp_block(source.checkpoint().config());
  for (const auto& [role, noun, pattern] : rules) {
    const Selector selector(pattern);
    std::vector<std::string> names;
    NamedLayers reachable;
    for (const auto& [name, layer] : layers) {
      if (!selector.matches(name, "") &&
          !has_known_role(source.architecture, first_mtp, name, role))
        continue;
      names.push_back(name);
      // A reader of the output recognizes an embedding by its name alone, so a layer whose name
      // and role disagree, such as a tower's embedding, cannot be targeted.
      if (!role || QuantizedLayer{name}.is_embedding() != (role == Role::kEmbedding)) continue;
      reachable.emplace(name, layer).first->second.role = *role;
    }
    gather_sets(source.architecture, reachable, layer_index.others);
    // A tied head has no tensor to show that it is there.
    if (!names.empty() || role == Role::kHead) layer_index.ignored_patterns.push_back(selector);
    keep_dense(names, noun, layers, layer_index, log);
  }
}

}  // namespace

Selector usual_pattern(Role role) {
  return Selector(std::ranges::find(kRoleRules, std::optional(role), &Rule::role)->pattern);
}

void add_unused_layers(const Source& source, LayerIndex& layer_index, Log& log) {
  const Model& model = *source.model;
  NamedLayers layers = find_matrices(model.parameters().weights(), false);
  std::erase_if(layers, [&](const auto& entry) {
    return model.parameters().uses(entry.second.weight.weight().name);
  });
  keep_dense_by_role(source, std::span(kRoleRules).first(2), layers, layer_index, log);
  const auto rest = keys_of(layers);
  keep_dense(rest, model.spec().task_class.empty() ? "unused layer" : "head layer", layers,
             layer_index, log);
}

void warn_of_unknown_weights(const Source& source, const LayerIndex& layer_index, Log& log) {
  constexpr double kWarningFraction = 0.1;
  std::set<std::string> known;
  for (const LinearLayer* layer : layer_index.layers()) known.insert(layer->weight.weight().name);
  const Selector towers = usual_pattern(Role::kTower);
  std::vector<std::string> names;
  double unknown = 0;
  double total = 0;
  for (const auto& [name, weight] : source.weights->all()) {
    total += static_cast<double>(weight.bytes());
    const bool is_dense_layer = weight.shape.size() == 2 && name.ends_with(".weight");
    if (weight.shape.size() < 2 || !is_weight_type(weight.dtype) || is_dense_layer ||
        known.contains(name) || towers.matches(name, "")) {
      continue;
    }
    names.push_back(name);
    unknown += static_cast<double>(weight.bytes());
  }
  if (unknown <= kWarningFraction * total) return;
  log.warn("{:.0f}% of the model stays dense, since this version has no rule for quantizing {}.",
           100 * unknown / total, list_of(names, 2));
}

LayerIndex guess_layers(const Source& source, Log& log) {
  log.note("No family describes this \"{}\" model, so its layers are classified by name:",
           source.model_type());
  NamedLayers layers = find_matrices(*source.weights, source.architecture.has_conv1d());
  LayerIndex layer_index;
  keep_dense_by_role(source, kRoleRules, layers, layer_index, log);
  if (std::count(layer_index.ignored.begin(), layer_index.ignored.end(), "lm_head") == 0)
    layer_index.ignored.emplace_back("lm_head");
  keep_token_tables_dense(source.checkpoint().config(), layers, layer_index, log);

  const int64_t count = std::ssize(layers);
  gather_sets(source.architecture, layers, layer_index.sets);
  std::set<std::string> leaves;
  for (const std::vector<LinearLayer>& set : layer_index.sets) {
    std::string label;
    for (const LinearLayer& layer : set) {
      label += (label.empty() ? "" : "+") + layer.name.substr(layer.name.rfind('.') + 1);
    }
    leaves.insert(label);
  }
  log.note("  {}: {}", count_of(count, "linear layer"), list_of({leaves.begin(), leaves.end()}));
  return layer_index;
}

}  // namespace burnish
