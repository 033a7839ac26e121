#include "quant/configs/layer_overrides.h"

#include <algorithm>

#include "quant/weights/slabs.h"

namespace burnish {

std::string without_model_prefixes(std::string_view module) {
  while (module.starts_with("model.") || module.starts_with("language_model."))
    module.remove_prefix(module.find('.') + 1);
  return std::string(module);
}

void LayerOverrides::add_name(const std::string& name, const std::optional<Encoding>& encoding) {
  names_[without_model_prefixes(name)] = encoding;
}

void LayerOverrides::add_pattern(const std::string& expression,
                                 const std::optional<Encoding>& encoding) {
  Selector selector("re:" + expression);
  selector.set_budget(budget_);
  patterns_.emplace_back(std::move(selector), encoding);
}

std::vector<std::optional<Encoding>> LayerOverrides::matches(const std::string& module) const {
  const std::string bare = without_model_prefixes(module);
  if (names_.contains(bare)) return {names_.at(bare)};
  for (size_t dot = bare.find('.'); dot != std::string::npos; dot = bare.find('.', dot + 1)) {
    // A name such as "layers.0.mlp" means the language model's layer, and not the layer of a vision
    // tower or an MTP block.
    const std::string ending = bare.substr(dot + 1);
    if (names_.contains(ending) && !ending.starts_with("layers.")) return {names_.at(ending)};
  }
  std::vector<std::optional<Encoding>> found;
  for (const auto& [selector, encoding] : patterns_) {
    if (std::ranges::count(found, encoding) == 0 && selector.matches(module, ""))
      found.push_back(encoding);
  }
  return found;
}

std::optional<Encoding> LayerOverrides::find(const TensorStore& store,
                                             const std::string& module) const {
  std::vector<std::optional<Encoding>> found = matches(module);
  std::erase(found, std::nullopt);
  if (found.size() < 2) return found.empty() ? std::nullopt : found[0];
  // Asymmetric encodings go first: shapes do not reveal symmetry, and an asymmetric encoding
  // dequantizes either kind correctly.
  std::stable_partition(found.begin(), found.end(),
                        [](const auto& each) { return !each->weights.grid.symmetric; });
  for (const std::optional<Encoding>& encoding : found) {
    std::vector<Flaw> flaws;
    if (describe_layer(store, module, *encoding, Flaws(flaws))) return encoding;
  }
  return found[0];
}

std::optional<bool> LayerOverrides::quantizes(const std::string& module) const {
  const std::vector<std::optional<Encoding>> found = matches(module);
  if (found.empty()) return std::nullopt;
  return std::ranges::any_of(found, [](const auto& encoding) { return encoding.has_value(); });
}

}  // namespace burnish
