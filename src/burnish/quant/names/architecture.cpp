#include "quant/names/architecture.h"

#include <algorithm>
#include <set>
#include <span>

#include "base/text.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

const Json& all_facts() {
  static const Json kFacts = Json::parse(
#include "quant/names/architectures.inc"
      , "architectures.json");
  return kFacts;
}

std::string key_of(RuntimeId runtime) { return lower_case(name_of(runtime)); }

// These config keys are optional, and a value that is not a string only makes the model unknown.
std::string text_or_empty(const Json& value) { return value.is_string() ? value.string() : ""; }

std::vector<std::string> strings_or_none(const Json& list) {
  return list.or_else(Json::array({})).strings();
}

bool lists(const Json& list, const std::string& name) {
  return std::ranges::count(list.strings(), name) > 0;
}

// Fills `indices` into a pattern. `#` stands for the next index. `@` stands for the next index plus
// `blocks`, because MTP blocks are numbered after the model's own blocks.
std::string with_indices(const std::string& pattern, std::span<const int64_t> indices,
                         int64_t blocks) {
  std::string name;
  for (const char letter : pattern) {
    if (letter != '#' && letter != '@') {
      name += letter;
    } else {
      name += std::to_string(indices.front() + (letter == '@' ? blocks : 0));
      indices = indices.subspan(1);
    }
  }
  return name;
}

// Scores how well an architecture's facts match a config. 0 means that they do not apply.
int match_score(const Json& facts, const std::string& class_name, const Json& config) {
  const Json text_type = text_config_of(config)["model_type"].or_else(facts["text_type"]);
  // Qwen2-VL is published with a flat config, which has no type for its language model.
  const bool same_text = facts["text_type"].is_null() || facts["text_type"].equals(text_type) ||
                         facts["model_type"].equals(text_type) ||
                         facts["experts"]["text_type"].equals(text_type);
  const bool same_class = facts["class"].equals(class_name);
  const bool same_type = facts["model_type"].equals(config["model_type"]);
  if (!same_text) return 0;
  return (same_class ? 2 : 0) + (same_type ? 1 : 0);
}

Json closest_variant(const std::vector<Json>& variants, const std::vector<std::string>& modules) {
  if (variants.size() == 1) return variants[0];
  std::set<std::string> patterns;
  for (const std::string& module : modules) patterns.insert(split_indices(module).pattern);
  const auto similarity = [&](const Json& variant) {
    int64_t score = 0;
    for (const auto& [pattern, layer] : variant["layers"].members())
      score += patterns.contains(pattern) ? 1000 : -1;
    return score;
  };
  return *std::ranges::max_element(variants, {}, similarity);
}

}  // namespace

const char* name_of(RuntimeId runtime) { return runtime == kVllm ? "vLLM" : "transformers"; }

std::string release_of(RuntimeId runtime) {
  return all_facts()[key_of(runtime)]["release"].string();
}

Json text_config_of(const Json& config) {
  for (const char* key : {"thinker_config", "text_config", "llm_config"}) {
    if (config[key].is_object()) return text_config_of(config[key]);
  }
  return config;
}

LoadFailures::LoadFailures(const Json& facts) {
  for (const RuntimeId runtime : kRecordedRuntimes) {
    for (const auto& [storage, outcome] :
         facts[key_of(runtime)].or_else(Json::object({})).members()) {
      outcomes_[runtime][storage] =
          static_cast<LoadOutcome>(outcome.choice({"loads", "unknown", "misreads", "refuses"}));
    }
  }
}

LoadOutcome LoadFailures::outcome(RuntimeId runtime, std::string_view storage) const {
  const auto& outcomes = outcomes_[runtime];
  auto found = outcomes.find(storage);
  if (found == outcomes.end() && storage != kDenseStorage)
    found = outcomes.find(kAnyQuantizedStorage);
  return found == outcomes.end() ? LoadOutcome::kLoads : found->second;
}

ExpertLayout ExpertLayout::from_json(const Json& layout) {
  return {layout["stacks"].strings(), layout["transposed"].or_else(false).boolean()};
}

Json ExpertLayout::to_json() const {
  return Json::object({{"stacks", Json::array_of(stacks)}, {"transposed", transposed}});
}

Architecture::Architecture(const Json& config, const std::vector<std::string>& modules)
    : model_type_(text_or_empty(config["model_type"])) {
  if (const Json classes = config["architectures"]; classes.is_array() && !classes.is_empty())
    class_name_ = text_or_empty(classes.items()[0]);
  const std::string blocks = text_config_of(config)["num_hidden_layers"].dump();
  if (blocks.size() < 8) blocks_ = std::atoll(blocks.c_str());

  int best = 0;
  std::vector<Json> variants;
  for (const auto& [name, facts] : all_facts()["architectures"].members()) {
    const int score = match_score(facts, class_name_, config);
    if (score > best) variants.clear();
    best = std::max(best, score);
    if (score == best && score > 0) variants.push_back(facts);
  }
  // vLLM chooses its model by the class, and transformers by the model type as well.
  verified_ = {best >= 2, best == 3};
  if (!variants.empty()) read_facts(closest_variant(variants, modules));
}

void Architecture::read_facts(const Json& facts) {
  failures_ = LoadFailures(facts["fails"]);
  cannot_dequantize_ = strings_or_none(facts["cannot_dequantize"]);
  weightless_ = strings_or_none(facts["weightless"]);
  const Json experts = facts["experts"];
  experts_ = {strings_or_none(experts["projections"]), experts["interleaved"].equals(true),
              experts["joined"].equals(true), text_or_empty(experts["text_type"])};
  for (const Json& layout : experts["dense_layouts"].or_else(Json::array({})).items())
    experts_.dense_layouts.emplace_back(ExpertLayout::from_json(layout), layout["fails"]);
  for (const Json& rule : facts["vllm_renames"].or_else(Json::array({})).items())
    renames_.emplace_back(Selector(R"(re:.*?\K(?:)" + rule.strings()[0] + ")"), rule.strings()[1]);
  for (const auto& [pattern, layer] : facts["layers"].or_else(Json::object({})).members()) {
    const size_t kind = layer["kind"].or_else("linear").choice(
        {"linear", "embedding", "conv1d", "stacked", "parameter", "mtp"});
    // The file omits a runtime's name if it equals the name in the checkpoint.
    const LayerFacts names{static_cast<LayerFacts::Kind>(kind),
                           layer["transformers"].or_else(pattern).string(),
                           layer["vllm"].or_else(Json::array({pattern})).strings()};
    layers_[pattern] = {names, LoadFailures(layer["fails"])};
    bare_patterns_.emplace(without_prefixes(pattern), pattern);
  }
}

bool Architecture::is_in_vllm() const { return lists(all_facts()["vllm"]["classes"], class_name_); }

bool Architecture::was_dropped_by_vllm() const {
  // vLLM may still run such an architecture with transformers' code.
  const bool still_loads =
      verified_[kVllm] && failures().outcome(kVllm, kAnyQuantizedStorage) == LoadOutcome::kLoads;
  return !still_loads && lists(all_facts()["vllm"]["dropped_classes"], class_name_);
}

bool Architecture::has_conv1d() const {
  return lists(all_facts()["transformers"]["conv1d_types"], model_type_);
}

bool Architecture::has_transposed_stacks() const {
  return lists(all_facts()["transformers"]["transposed_stack_types"], model_type_);
}

bool Architecture::can_dequantize(std::string_view storage) const {
  return std::ranges::count(cannot_dequantize_, storage) == 0;
}

std::optional<LayerFacts> Architecture::layer(const std::string& module) const {
  auto [pattern, indices] = split_indices(module);
  auto found = layers_.end();
  if (!indices.empty() && blocks_ > 0 && indices[0] >= blocks_) {
    found = layers_.find(std::string(pattern).replace(pattern.find('#'), 1, "@"));
    if (found != layers_.end()) indices[0] -= blocks_;
  }
  // A runtime may give each layer of a `Sequential` its own name, so try the literal last index.
  if (found == layers_.end() && !indices.empty()) {
    found = layers_.find(
        std::string(pattern).replace(pattern.rfind('#'), 1, std::to_string(indices.back())));
  }
  if (found == layers_.end()) found = layers_.find(pattern);
  const bool is_exact = found != layers_.end();
  if (!is_exact) {
    const auto bare = bare_patterns_.find(without_prefixes(pattern));
    if (bare == bare_patterns_.end()) return std::nullopt;
    found = layers_.find(bare->second);
  }
  LayerFacts facts = found->second.first;
  facts.transformers_name = with_indices(facts.transformers_name, indices, blocks_);
  for (std::string& name : facts.vllm_names) name = with_indices(name, indices, blocks_);
  facts.failures = &found->second.second;
  facts.is_exact = is_exact;
  return facts;
}

std::string Architecture::renamed_by_vllm(std::string name) const {
  for (const auto& [pattern, replacement] : renames_) name = pattern.substitute(name, replacement);
  return name;
}

}  // namespace burnish
