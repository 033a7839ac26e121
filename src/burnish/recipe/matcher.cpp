#include "recipe/matcher.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "model/sublayers/attention.h"
#include "quant/names/spelling.h"

namespace burnish {
namespace {

using Module = Matcher::Module;
using Reach = Matcher::Reach;

enum Spelling { kProper, kStored, kLoaded, kOlder, kTensor, kSpellings };

// A suggestion looks at every module, and a list for another model can have thousands of entries
// that match nothing.
constexpr int kMostAdvised = 16;

const char* class_of(Role role) {
  if (role == Role::kEmbedding) return kEmbeddingClass;
  return role == Role::kRouter || role == Role::kMtp ? "" : kLinearClass;
}

std::string spell(const Module& module, int spelling, const Source& source) {
  const LinearLayer* layer = module.layer;
  const bool composite = source.is_composite();
  switch (spelling) {
    case kStored: return layer != nullptr ? layer->stored_name : module.name;
    case kLoaded: {
      const auto facts =
          source.architecture.layer(layer != nullptr ? layer->stored_name : module.name);
      const bool is_known = facts && !facts->transformers_name.empty();
      return is_known ? facts->transformers_name : loaded_name(module.name, composite);
    }
    case kOlder: return older_name(module.name, composite);
    case kTensor:
      // A stack of experts is one tensor.
      return layer != nullptr && layer->weight.weight().shape.size() == 3
                 ? layer->weight.weight().name
                 : module.name + ".weight";
    default: return module.name;
  }
}

bool is_within(const Module& module, Reach reach) {
  if (reach == Reach::kModules) return true;
  return module.layer != nullptr &&
         (reach != Reach::kDefaultLayers || module.layer->role == Role::kLinear);
}

// Whether the selector matches a module that contains `module`. transformers gives a family's
// classes one stem, as in LlamaAttention and LlamaDecoderLayer.
bool matches_parent(const Selector& selector, const Module& module, const std::string& name,
                    const std::string& class_stem) {
  if (selector.text() == class_stem + "DecoderLayer" || selector.text() == class_stem + "Block") {
    return module.layer->role != Role::kTower &&
           name.find_first_of("0123456789") != std::string::npos;
  }
  for (size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1)) {
    if (selector.matches(name.substr(0, dot), "")) return true;
  }
  return false;
}

}  // namespace

Matcher::Matcher(const Source& source, const LayerIndex& layer_index, Log& log)
    : spellings_(kSpellings), log_(log) {
  list_modules(source, layer_index);
  classes_ = {class_stem_ + "DecoderLayer", class_stem_ + "Block"};
  for (size_t i = 0; i < modules_.size(); ++i) {
    classes_.insert(modules_[i].class_name);
    for (int spelling = 0; spelling < kSpellings; ++spelling) {
      std::string name = spell(modules_[i], spelling, source);
      if (spelling == kProper || name != modules_[i].name)
        spellings_[spelling].emplace_back(std::move(name), i);
    }
  }
  for (Names& names : spellings_) std::ranges::sort(names);
}

void Matcher::list_modules(const Source& source, const LayerIndex& layer_index) {
  std::set<std::string> known;
  const auto add = [&](const std::string& name, const std::string& type, const LinearLayer* layer) {
    if (known.insert(name).second) modules_.push_back({name, type, layer});
  };
  for (const LinearLayer* layer : layer_index.layers())
    add(layer->name, class_of(layer->role), layer);
  for (const std::string& name : layer_index.ignored) add(name, "", nullptr);
  if (source.model) {
    const DecoderSpec& spec = source.model->spec();
    class_stem_ = spec.attention_class.substr(0, spec.attention_class.rfind("Attention"));
    for (int64_t i = 0; i < spec.all_block_count(); ++i) {
      const BlockSpec& block = spec.block(i);
      for (const AttentionSpec* attention : block.all<AttentionSpec>()) {
        if (!spec.in_tower(i)) add(attention->name(), spec.attention_class, nullptr);
      }
      for (const NormSpec& norm : block.norms()) add(norm.name, "", nullptr);
    }
    for (const NormSpec& norm : spec.outer_norms()) add(norm.name, "", nullptr);
    return;
  }
  for (const auto& entry : source.weights->all()) {
    if (entry.first.ends_with(".weight")) add(without_weight(entry.first), "", nullptr);
  }
}

// A plain name can only match the module of that name, or the modules inside it.
std::span<const Matcher::Names::value_type> Matcher::candidates(const Selector& selector,
                                                                const Names& names) const {
  if (selector.is_pattern() || classes_.contains(selector.text())) return names;
  const auto from = [&](const std::string& name) {
    return std::lower_bound(names.begin(), names.end(), Names::value_type(name, 0));
  };
  return {from(selector.text()), from(selector.text() + char{'.' + 1})};
}

Matcher::Hits Matcher::find(Selector selector, Reach reach, const MatchBudget& budget) const {
  selector.set_budget(budget);
  Hits hits;
  for (const Names& names : spellings_) {
    for (const auto& [name, index] : candidates(selector, names)) {
      const Module& module = modules_[index];
      if (!is_within(module, reach)) continue;
      Selector::Match kind = selector.match(name, module.class_name);
      if (kind == Selector::Match::kNone && reach == Reach::kBlocks &&
          matches_parent(selector, module, name, class_stem_)) {
        kind = Selector::Match::kClass;
      }
      if (kind != Selector::Match::kNone) hits.push_back({&module, kind});
    }
    if (!hits.empty()) break;
  }
  std::ranges::sort(hits, {}, &Hit::module);
  return hits;
}

bool Matcher::matches_further_in(const Selector& pattern, Reach reach) const {
  try {
    const Selector anywhere("re:.*(?:" + pattern.text().substr(3) + ")");
    return !find(anywhere, reach, MatchBudget()).empty();
  } catch (const InputError&) {
    return false;  // The wrapped pattern may be invalid or too slow.
  }
}

std::string Matcher::advice(const Selector& selector, Reach reach) const {
  const std::string& text = selector.text();
  if (reach == Reach::kDefaultLayers) {
    if (const Hits hits = find(selector, Reach::kLayers); !hits.empty()) {
      return fmt::format("Only a recipe can reach {}.", hits[0].module->name);
    }
  }
  std::vector<std::string> names = {kLinearClass, kEmbeddingClass};
  std::set<std::string> patterns;
  for (const Module& module : modules_) {
    if (!is_within(module, reach)) continue;
    const std::string& name = module.name;
    if (name.ends_with("." + text)) {
      return fmt::format("It is not a full name. Did you mean \"re:.*{}$\"?", text);
    }
    if (name.starts_with(text + ".")) {
      return fmt::format("For the layers inside it, write \"re:{}\\..*\".", Selector::escape(text));
    }
    names.push_back(name);
    patterns.insert("re:.*" + name.substr(name.rfind('.') + 1) + (text.ends_with('$') ? "$" : ""));
  }
  if (!selector.is_pattern() && text.find('*') != std::string::npos) {
    return "A regular expression needs \"re:\" in front.";
  }
  if (selector.is_pattern()) {
    if (!text.starts_with("re:.*") && matches_further_in(selector, reach)) {
      return fmt::format("A regex matches from the start of a name. Did you mean \"re:.*{}\"?",
                         text.substr(3));
    }
    names.insert(names.end(), patterns.begin(), patterns.end());
  }
  return fmt::format("The nearest is \"{}\".", nearest(text.substr(0, 200), names));
}

bool Matcher::remember(const Target& target, bool ignores, const Hits& hits) {
  const std::string& text = target.selector.text();
  if (!recorded_.emplace(target.place, text, ignores).second) return false;
  SelectorMatch& entry = record_.emplace_back(SelectorMatch{target.place, text, ignores});
  for (const Hit& hit : hits) entry.modules.push_back(hit.module->name);
  return true;
}

Matcher::Hits Matcher::require(const Target& target, Reach reach) {
  Hits hits = find(target.selector, reach);
  if (hits.empty()) {
    throw InputError("{}: \"{}\" matches no {}. {}", target.place, target.selector.text(),
                     reach == Reach::kModules ? "module" : "layer", advice(target.selector, reach));
  }
  remember(target, false, hits);
  return hits;
}

std::vector<Target> Matcher::respell(const std::vector<Target>& targets) const {
  std::vector<Target> result;
  for (const Target& target : targets) {
    const Hits hits = find(target.selector, Reach::kModules);
    if (hits.empty() || target.selector.matches(hits[0].module->name, hits[0].module->class_name)) {
      result.push_back(target);
      continue;
    }
    for (const Hit& hit : hits) result.push_back({Selector(hit.module->name), target.place});
  }
  return result;
}

std::map<std::string, const Target*> Matcher::ignored(const std::vector<Target>& targets) {
  std::map<std::string, const Target*> names;
  for (const Target& target : targets) {
    Hits hits = find(target.selector, Reach::kLayers);
    for (const Hit& hit : find(target.selector, Reach::kModules)) {
      // Ignoring an attention module does not ignore its layers, so such an entry gets the warning.
      if (hit.module->layer == nullptr && hit.module->class_name.empty()) hits.push_back(hit);
    }
    for (const Hit& hit : hits) names.emplace(hit.module->name, &target);
    if (remember(target, true, hits) && hits.empty()) {
      log_.warn(
          "{}: \"{}\" matches nothing to ignore.{}", target.place, target.selector.text(),
          ++idle_entries_ > kMostAdvised ? "" : " " + advice(target.selector, Reach::kLayers));
    }
  }
  return names;
}

}  // namespace burnish
