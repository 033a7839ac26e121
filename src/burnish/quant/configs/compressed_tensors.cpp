// Reads and writes the `quantization_config` of compressed-tensors, which llm-compressor also
// writes.

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>

#include "base/error.h"
#include "io/unsupported.h"
#include "quant/configs/dialect.h"
#include "quant/configs/load_guard.h"
#include "quant/configs/sparsity_config.h"
#include "quant/names/name_selectors.h"
#include "quant/names/spelling.h"
#include "quant/weights/expert_stacks.h"

namespace burnish {
namespace {

// The compressed-tensors release whose layouts Burnish writes. Readers use it to choose between the
// two packings of 3, 5, 6 and 7 bits.
constexpr const char* kLayoutVersion = "0.18.0";

bool pads_words(const Json& section) {
  int major = 0;
  int minor = 0;
  std::sscanf(section["version"].or_else("").string().c_str(), "%4d.%4d", &major, &minor);
  return major == 0 && minor < 18;
}

Encoding read_group(const Json& group, const Json& section) {
  Encoding encoding{Scheme::from_json(group["weights"], Operand::kWeights)};
  if (const Json inputs = group["input_activations"]; !inputs.is_null()) {
    encoding.inputs = Scheme::from_json(inputs, Operand::kInputs);
  }
  if (const Json outputs = group["output_activations"]; !outputs.is_null()) {
    encoding.outputs = Scheme::from_json(outputs, Operand::kInputs);
  }
  const Json name = group["format"].or_else(section["format"]);
  encoding.format = name.or_else("mixed-precision").string() == "mixed-precision"
                        ? default_format(encoding.weights, encoding.inputs.has_value())
                        : &find_format(name);
  if (encoding.format == nullptr || !encoding.format->holds(encoding.weights)) {
    reject_unsupported(name, "only a format that holds " + encoding.weights.description());
  }
  return encoding;
}

AttentionScheme read_attention_group(const Json& group) {
  const std::vector<std::string> targets = group["targets"].strings();
  if (targets.size() != 1 || !targets[0].ends_with("Attention")) {
    reject_unsupported(group["weights"],
                       "a config group without weights only if it targets the attention class");
  }
  AttentionScheme scheme = AttentionScheme::from_json(group["input_activations"]);
  scheme.query_target = targets[0];
  return scheme;
}

void share_one_budget(QuantizationConfig& config) {
  const MatchBudget budget;
  for (QuantizationConfig::Entry& entry : config.targets) entry.selector.set_budget(budget);
  for (Selector& selector : *config.ignore) selector.set_budget(budget);
  for (TransformGroup& group : config.transform_config) {
    for (TransformGroup::Use& use : group.uses) {
      for (Target& target : use.targets) target.selector.set_budget(budget);
      for (Target& target : use.ignore) target.selector.set_budget(budget);
    }
  }
}

QuantizationConfig read(const Json& section) {
  QuantizationConfig config{.sparse_format = read_sparse_format(section)};
  if (!has_guard(section, kVllm))
    config.transform_config = read_transforms(section["transform_config"]);
  if (const Json cache = section["kv_cache_scheme"]; !cache.is_null()) {
    config.attention = AttentionScheme::from_json(cache);
  }
  std::map<std::string, Encoding> by_text;
  for (const auto& [name, group] : section["config_groups"].or_else(Json::object({})).members()) {
    if (group.is_object() && group["weights"].is_null()) {
      if (!group["targets"].is_empty()) config.attention = read_attention_group(group);
      continue;
    }
    Encoding encoding = group.is_array() ? find_preset(name) : read_group(group, section);
    if (encoding.format == &kPackQuantizedFormat && 32 % encoding.weights.grid.bits != 0 &&
        pads_words(section)) {
      encoding.format = &kPaddedPackQuantizedFormat;
    }
    for (const std::string& text : (group.is_array() ? group : group["targets"]).strings()) {
      by_text[text] = encoding;
    }
  }
  for (const auto& [text, encoding] : by_text) config.targets.push_back({Selector(text), encoding});
  const std::vector<std::string> ignore = section["ignore"].or_else(Json::array({})).strings();
  const std::set<std::string> sorted(ignore.begin(), ignore.end());
  config.ignore.emplace(sorted.begin(), sorted.end());
  share_one_budget(config);
  return config;
}

QuantizedLayer adopt(QuantizedLayer layer) {
  if (layer.scattered) {
    throw InputError(
        "it uses activation ordering (g_idx), which compressed-tensors no longer supports, so vLLM "
        "would ignore the order");
  }
  if (!layer.scheme().divides(layer.columns)) {
    throw InputError("its {} columns do not split into {}", layer.columns,
                     layer.scheme().granularity());
  }
  // vLLM needs integers of fewer than 8 bits packed, even where compressed-tensors would store one
  // per byte.
  const bool packs =
      layer.format().name == kPackQuantizedFormat.name || layer.scheme().grid.bits < 8;
  layer.encoding.format = default_format(layer.scheme(), layer.encoding.inputs && !packs);
  return layer;
}

Json write_group(const Encoding& encoding, const std::vector<std::string>& targets) {
  return Json::object(
      {{"targets", Json::array_of(targets)},
       {"weights", encoding.weights.to_json(Operand::kWeights)},
       {"input_activations", encoding.inputs ? encoding.inputs->to_json(Operand::kInputs) : Json()},
       {"output_activations",
        encoding.outputs ? encoding.outputs->to_json(Operand::kInputs) : Json()},
       {"format", std::string(encoding.format->name)}});
}

// Returns the model's `dense_patterns` that match no quantized layer, and removes the names that
// they cover from the last list of `names`, which holds the dense layers.
std::vector<std::string> take_dense_patterns(const QuantizedModel& model,
                                             std::vector<std::vector<std::string>>& names) {
  // One example per name pattern is enough, because `dense_patterns` ignore layer indices.
  std::map<std::string, const std::string*> samples;
  for (const std::vector<std::string>& quantized : std::span(names).first(names.size() - 1)) {
    for (const std::string& name : quantized) samples.emplace(split_indices(name).pattern, &name);
  }
  std::vector<std::string> taken;
  for (const Selector& pattern : model.dense_patterns) {
    const auto takes = [&](const std::string& name) { return pattern.matches(name, ""); };
    if (std::ranges::any_of(samples, [&](const auto& entry) { return takes(*entry.second); }))
      continue;
    taken.push_back(pattern.text());
    std::erase_if(names.back(), takes);
  }
  return taken;
}

// With several config groups, no two targets may match the same layer, since vLLM and
// compressed-tensors resolve overlapping targets in opposite ways.
Json write(const QuantizedModel& model) {
  std::vector<Encoding> encodings;
  // The experts' group goes first, because transformers dequantizes all experts with the first
  // group that mentions them.
  const auto expert = std::ranges::find_if(model.layers, is_expert, &QuantizedLayer::module);
  if (expert != model.layers.end()) encodings.push_back(expert->encoding);
  // There is one list of module names for each config group, and a last one for the dense layers.
  std::vector<std::vector<std::string>> names;
  const auto add_names = [&](const std::string& module, std::vector<std::string>& list) {
    std::ranges::move(model.names_of(module), std::back_inserter(list));
  };
  for (const QuantizedLayer& layer : model.layers) {
    const auto index = std::ranges::find(encodings, layer.encoding) - encodings.begin();
    if (index == std::ssize(encodings)) encodings.push_back(layer.encoding);
    names.resize(encodings.size());
    add_names(layer.module, names[index]);
  }
  // A tied LM head gets a weight of its own once it is quantized, so it must not be ignored.
  std::erase_if(names.emplace_back(model.weightless), [&](const std::string& name) {
    return !model.head.empty() && name.ends_with("lm_head");
  });
  for (const std::string& module : model.dense_modules) add_names(module, names.back());
  std::vector<std::string> ignore = take_dense_patterns(model, names);
  std::vector<std::vector<std::string>> targets = selectors_for(names, model.has_vllm_names);
  ignore.insert(ignore.end(), targets.back().begin(), targets.back().end());
  if (encodings.size() == 1 && std::ranges::none_of(model.layers, &QuantizedLayer::is_embedding)) {
    // vLLM's LM head is not a `Linear`, so it has to be targeted by name.
    targets[0] = model.head.empty()
                     ? std::vector<std::string>()
                     : selectors_for({model.names_of(model.head)}, model.has_vllm_names)[0];
    targets[0].insert(targets[0].begin(), kLinearClass);
  }

  Json::Members groups;
  std::string format(encodings.empty() ? "dense" : encodings[0].format->name);
  for (size_t i = 0; i < encodings.size(); ++i) {
    groups.emplace_back(fmt::format("group_{}", i), write_group(encodings[i], targets[i]));
    if (encodings[i].format != encodings[0].format) format = "mixed-precision";
  }
  if (model.attention && model.attention->covers(kQueries)) {
    groups.emplace_back(fmt::format("group_{}", groups.size()),
                        Json::object({{"targets", Json::array({model.attention->query_target})},
                                      {"input_activations", model.attention->to_json()},
                                      {"format", "dense"}}));
  }
  Json section = Json::object({{"quant_method", "compressed-tensors"},
                               {"version", kLayoutVersion},
                               {"quantization_status", "compressed"},
                               {"format", format},
                               {"config_groups", Json::object(groups)},
                               {"ignore", Json::array_of(ignore)}});
  if (model.attention) section = section.with("kv_cache_scheme", model.attention->to_json());
  if (model.transform_config.empty()) return section;
  return section.with("transform_config", write_transforms(model.transform_config));
}

}  // namespace

constexpr Dialect kCompressedTensorsDialect{
    .method = "compressed-tensors", .read = read, .adopt = adopt, .write = write};

}  // namespace burnish
