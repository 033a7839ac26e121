#include "runtimes/vllm_lists.h"

namespace burnish {

void VllmLists::List::add(const Selector& selector, const Architecture& architecture) {
  const std::string& text = selector.text();
  if (selector.is_pattern()) {
    patterns.emplace_back(size, selector);
  } else {
    places.emplace(text.find('.') == std::string::npos ? text : architecture.renamed_by_vllm(text),
                   size);
  }
  ++size;
}

std::optional<size_t> VllmLists::List::find(std::span<const std::string> names) const {
  for (const std::string& name : names) {
    const auto exact = places.find(name);
    for (const auto& [place, pattern] : patterns) {
      if (exact != places.end() && place > exact->second) break;
      if (pattern.matches(name, "")) return place;
    }
    if (exact != places.end()) return exact->second;
  }
  return std::nullopt;
}

VllmLists::VllmLists(const Json& section, const Architecture& architecture) {
  const QuantizationConfig config = kCompressedTensorsDialect.read(section);
  std::map<std::string, const QuantizationConfig::Entry*> by_text;
  for (const auto& entry : config.targets) by_text[entry.selector.text()] = &entry;
  for (const auto& [name, group] : section["config_groups"].or_else(Json::object({})).members()) {
    for (const std::string& text : (group.is_array() ? group : group["targets"]).strings()) {
      if (!by_text.contains(text)) continue;
      targets_.add(entries_.emplace_back(*by_text.at(text)).selector, architecture);
    }
  }
  for (const Selector& selector : *config.ignore) ignore_.add(selector, architecture);
}

const QuantizationConfig::Entry* VllmLists::target(std::span<const std::string> names,
                                                   const std::string& class_name) const {
  std::optional<size_t> place = targets_.find(names);
  if (!place && targets_.places.contains(class_name)) place = targets_.places.at(class_name);
  return place ? &entries_[*place] : nullptr;
}

LoadOutcome VllmLists::outcome(const LinearLayer& layer, const LayerFacts& facts,
                               const Encoding* stored) const {
  std::vector<std::string> names = facts.vllm_names;
  if (names.empty()) return LoadOutcome::kLoads;
  // vLLM's head is not of the class `Linear`.
  const bool is_head =
      layer.role == Role::kHead && (names[0].empty() || names[0].ends_with("lm_head"));
  const char* class_name = layer.role == Role::kEmbedding ? kEmbeddingClass : kLinearClass;
  const auto agrees = [&] {
    const auto* entry = ignore_.find(names) ? nullptr : target(names, is_head ? "" : class_name);
    return entry == nullptr ? stored == nullptr : stored != nullptr && entry->encoding == *stored;
  };
  if (agrees()) return LoadOutcome::kLoads;
  // vLLM also rewrites a pattern that contains a name which vLLM renames, so the stored name may
  // still match.
  names.push_back(layer.stored_name);
  const bool has_patterns = !targets_.patterns.empty() || !ignore_.patterns.empty();
  const bool may_agree = !names[0].empty() && has_patterns && agrees();
  return may_agree ? LoadOutcome::kUnknown : LoadOutcome::kMisreads;
}

}  // namespace burnish
