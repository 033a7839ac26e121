#include "runtimes/target_lists.h"

#include <algorithm>

namespace burnish {

void TargetLists::VllmList::add(const Selector& selector, const Architecture& architecture) {
  const std::string& text = selector.text();
  if (selector.is_pattern()) {
    patterns.emplace_back(size, selector);
  } else {
    places.emplace(text.find('.') == std::string::npos ? text : architecture.renamed_by_vllm(text),
                   size);
  }
  ++size;
}

std::optional<size_t> TargetLists::VllmList::find(std::span<const std::string> names) const {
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

TargetLists::TargetLists(const Json& section, const Architecture& architecture)
    : config_(compressed_tensors_dialect().read(section)) {
  std::map<std::string, const QuantizationConfig::Entry*> by_text;
  for (const auto& entry : config_.targets) by_text[entry.selector.text()] = &entry;
  for (const auto& [name, group] : section["config_groups"].or_else(Json::object({})).members()) {
    for (const std::string& text : (group.is_array() ? group : group["targets"]).strings()) {
      if (!by_text.contains(text)) continue;
      vllm_targets_.add(ordered_targets_.emplace_back(*by_text.at(text)).selector, architecture);
    }
  }
  for (const Selector& selector : *config_.ignore) vllm_ignore_.add(selector, architecture);
}

const QuantizationConfig::Entry* TargetLists::vllm_target(std::span<const std::string> names,
                                                          const std::string& class_name) const {
  std::optional<size_t> place = vllm_targets_.find(names);
  if (!place && vllm_targets_.places.contains(class_name))
    place = vllm_targets_.places.at(class_name);
  return place ? &ordered_targets_[*place] : nullptr;
}

bool TargetLists::vllm_agrees(std::span<const std::string> names, Role role,
                              const Encoding* stored) const {
  // vLLM's head is not of the class `Linear`.
  const bool is_head = role == Role::kHead && (names[0].empty() || names[0].ends_with("lm_head"));
  const char* class_name = role == Role::kEmbedding ? kEmbeddingClass : kLinearClass;
  const QuantizationConfig::Entry* target =
      vllm_ignore_.find(names) ? nullptr : vllm_target(names, is_head ? "" : class_name);
  return target == nullptr ? stored == nullptr : stored != nullptr && target->encoding == *stored;
}

TargetLists::Reading TargetLists::read(RuntimeId runtime, const std::string& module,
                                       const LayerFacts& facts, Role role,
                                       const Encoding* stored) const {
  if (runtime == kVllm) {
    if (facts.vllm_names.empty() || vllm_agrees(facts.vllm_names, role, stored)) return kAgrees;
    if (facts.vllm_module().empty()) return kDiffers;
    // vLLM also rewrites a pattern that contains a name which vLLM renames, so the stored name may
    // still match.
    std::vector<std::string> names = facts.vllm_names;
    names.push_back(module);
    const bool has_patterns = !vllm_targets_.patterns.empty() || !vllm_ignore_.patterns.empty();
    return has_patterns && vllm_agrees(names, role, stored) ? kUnclear : kDiffers;
  }
  const std::string& name = facts.transformers_name;
  if (name.empty() || (facts.kind != LayerFacts::kLinear && facts.kind != LayerFacts::kEmbedding))
    return kAgrees;
  const char* class_name = facts.kind == LayerFacts::kLinear ? kLinearClass : kEmbeddingClass;
  const std::optional<Encoding> found =
      config_.ignores(name, class_name) ? std::nullopt : config_.encoding_of(name, class_name);
  return (stored == nullptr ? !found : found == *stored) ? kAgrees : kDiffers;
}

}  // namespace burnish
