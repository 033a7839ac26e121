#include "model/layer_index.h"

#include <fmt/ranges.h>
#include <set>

#include "model/families/family.h"
#include "model/name_rules.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

std::vector<std::string> matrix_modules(const StoredWeights& weights) {
  std::vector<std::string> modules;
  for (const auto& [name, weight] : weights.all()) {
    if (weight.shape.size() == 2) modules.push_back(without_weight(name));
  }
  return modules;
}

}  // namespace

Source::Source(Checkpoint checkpoint)
    : Source(std::make_shared<StoredWeights>(std::move(checkpoint))) {}

Source::Source(std::shared_ptr<const StoredWeights> stored)
    : weights(std::move(stored)),
      architecture(checkpoint().config(), matrix_modules(*weights)),
      is_sentence_model(fs::exists(checkpoint().folder() / "modules.json")) {
  weights->flaws().attempt(Flaw::kConfig, kConfigFile, [&] {
    try {
      model.emplace(weights, describe_model(weights->checkpoint()));
    } catch (const Unsupported& reason) {
      why_no_model = reason.what();
    }
  });
  if (weights->flaws().any_fatal()) model.reset();
}

std::vector<std::string> Source::names_of(const std::string& module) const {
  const std::string stored = model ? model->parameters().stored_name(module) : module;
  std::vector<std::string> names = {module, stored};
  const std::optional<LayerFacts> facts = architecture.layer(stored);
  if (facts) {
    names.insert(names.end(), facts->vllm_names.begin(), facts->vllm_names.end());
    names.push_back(facts->transformers_name);
  }
  if (!facts || !facts->is_exact)
    names.insert(names.end(),
                 {loaded_name(module, is_composite()), older_name(module, is_composite())});
  std::erase(names, "");  // vLLM gives some embeddings no name.
  std::ranges::sort(names);
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names;
}

std::vector<const LinearLayer*> LayerIndex::layers() const {
  std::vector<const LinearLayer*> all;
  for (const auto* kind : {&sets, &others}) {
    for (const std::vector<LinearLayer>& set : *kind) {
      for (const LinearLayer& layer : set) all.push_back(&layer);
    }
  }
  return all;
}

std::string LayerIndex::unobserved_parts() const {
  std::set<std::string> selectors;
  for (const LinearLayer* layer : layers()) {
    if (layer->is_observed() || layer->role == Role::kEmbedding) continue;
    const std::string path = layer->name.substr(layer->name.starts_with("model.") ? 6 : 0);
    const std::string part = path.substr(0, path.find('.'));
    const bool apart = part != "layers" && part != "decoder" && part != "language_model";
    if (apart) {
      selectors.insert(fmt::format("'re:(.*[.])?{}'", part));
    } else if (layer->role == Role::kTower) {
      selectors.insert(fmt::format("'re:.*[.]{}$'", path.substr(path.rfind('.') + 1)));
    } else {
      selectors.insert(layer->name);
    }
  }
  return fmt::format("[{}]", fmt::join(selectors, ", "));
}

LayerIndex index_layers(const Source& source, Log& log) {
  if (!source.model) return guess_layers(source, log);
  const Parameters& parameters = source.model->parameters();
  const DecoderSpec& spec = source.model->spec();
  const auto layer_of = [&](const std::string& name, Role role, bool conv1d = false) {
    const StoredWeight& weight = parameters.stored(name);
    LinearLayer layer{name,
                      parameters.stored_name(name),
                      conv1d && !weight.layer ? Slice(weight).transposed() : Slice(weight),
                      {},
                      conv1d,
                      role};
    if (const StackedLayer* stacked = parameters.find_stacked(name)) {
      layer.weight = stacked->weight;
      layer.bias = stacked->bias;
    }
    return layer;
  };
  LayerIndex layer_index{.ignored = {spec.head.name}};
  for (const std::string& table : spec.embeddings())
    layer_index.others.push_back({layer_of(table, Role::kEmbedding)});
  if (spec.has_head) {
    layer_index.others.push_back({layer_of(spec.head.name, Role::kHead)});
  } else {
    log.note("{}", source.model->why_no_head());
  }
  for (const LinearSpec& linear : spec.outer_linears()) {
    layer_index.others.push_back({layer_of(linear.name, Role::kTower)});
    layer_index.ignored.push_back(linear.name);
  }
  for (int64_t i = 0; i < spec.all_block_count(); ++i) {
    for (const StageSpec& stage : spec.block(i).stages()) {
      Role role = stage.role == StageSpec::kRouter ? Role::kRouter : Role::kLinear;
      if (spec.in_tower(i)) role = Role::kTower;
      std::vector<LinearLayer>& set =
          (role == Role::kLinear ? layer_index.sets : layer_index.others).emplace_back();
      for (const LinearSpec& linear : stage.linears) {
        set.push_back(layer_of(linear.name, role, linear.transposed));
        set.back().in_block = true;
        if (role != Role::kLinear) layer_index.ignored.push_back(linear.name);
      }
    }
  }
  // Runtimes may have other names for the head and the routers, so patterns list them too.
  if (spec.head.name != "lm_head" || source.is_composite())
    layer_index.ignored_patterns.push_back(usual_pattern(Role::kHead));
  if (!spec.expert_count_key.empty())
    layer_index.ignored_patterns.push_back(usual_pattern(Role::kRouter));
  add_unused_layers(source, layer_index, log);
  const Selector towers = usual_pattern(Role::kTower);
  if (spec.tower &&
      std::ranges::count(layer_index.ignored_patterns, towers.text(), &Selector::text) == 0)
    layer_index.ignored_patterns.push_back(towers);
  return layer_index;
}

}  // namespace burnish
