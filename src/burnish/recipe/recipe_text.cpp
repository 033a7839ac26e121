#include "recipe/recipe_text.h"

namespace burnish {
namespace {

// AWQ is the only smoothing that flags add.
std::string to_yaml(const Smoothing& awq) {
  return fmt::format("    AWQModifier:\n      duo_scaling: {}\n",
                     awq.options.duo == SmoothingOptions::Duo::kAlways);
}

// JSON is YAML too, and its quoting keeps any selector a string.
std::string to_yaml(const std::vector<Target>& targets, std::vector<std::string> texts = {}) {
  for (const Target& target : targets) texts.push_back(target.selector.text());
  return Json::array_of(texts).dump();
}

std::string to_yaml(const Quantization& quantization, const std::vector<std::string>& spared) {
  const Quantization::Group& group = quantization.groups[0];
  const auto& [encoding, method] = *group.settings;
  const std::string targets = to_yaml(group.targets);
  std::string text = fmt::format("    {}:\n      ignore: {}\n", method.algorithm->modifier,
                                 to_yaml(quantization.ignore, spared));
  if (encoding.weights == find_preset(group.name).weights) {
    return text + fmt::format("      targets: {}\n      scheme: {}\n", targets, group.name);
  }
  text += fmt::format(
      "      config_groups:\n        group_0:\n          targets: {}\n          weights: {}\n",
      targets, encoding.weights.to_json(Operand::kWeights).dump());
  if (!encoding.inputs) return text;
  return text + fmt::format("          input_activations: {}\n",
                            encoding.inputs->to_json(Operand::kInputs).dump());
}

}  // namespace

std::vector<std::string> spared_selectors(const LayerIndex& layer_index, bool with_embeddings) {
  std::vector<std::string> selectors;
  std::vector<std::string> rest;
  for (const std::vector<LinearLayer>& set : layer_index.others) {
    for (const LinearLayer& layer : set) {
      if (layer.role != Role::kEmbedding || with_embeddings) rest.push_back(layer.name);
    }
  }
  for (const Selector& pattern : layer_index.ignored_patterns) {
    const auto takes = [&](const std::string& name) { return pattern.matches(name, ""); };
    if (std::erase_if(rest, takes) > 0) selectors.push_back(pattern.text());
  }
  selectors.insert(selectors.end(), rest.begin(), rest.end());
  return selectors;
}

std::string to_yaml(const Recipe& flags, const std::vector<std::string>& spared) {
  std::string text = "default_stage:\n  default_modifiers:\n";
  for (const Recipe::Edit& edit : flags.edits) text += to_yaml(std::get<Smoothing>(edit));
  for (size_t i = 0; i < flags.quantizations.size(); ++i) {
    if (i > 0) text += fmt::format("  layer_scheme_{}_modifiers:\n", i);
    text += to_yaml(flags.quantizations[i], spared);
  }
  return text;
}

std::string to_yaml(const Pruning& flags, const std::vector<std::string>& spared) {
  const bool ramps = flags.pruner == &kMagnitudePruner;
  const auto [removed, group] = flags.structure;
  return fmt::format(
      "pruning_stage:\n  pruning_modifiers:\n    {}:\n      {}sparsity: {}\n"
      "      mask_structure: \"{}:{}\"\n      targets: {}\n      ignore: {}\n",
      flags.pruner->modifier, ramps ? "final_" : "", flags.shares.number(), removed, group,
      to_yaml(flags.targets), to_yaml(flags.ignore, spared));
}

std::string to_yaml(const SparseStorage& flags) {
  return fmt::format(
      "storage_stage:\n  storage_modifiers:\n    SparseStorageModifier:\n      format: {}\n"
      "      targets: {}\n      ignore: {}\n",
      flags.format(), to_yaml(flags.targets), to_yaml(flags.ignore));
}

std::string fit_to_yaml(const Quantization& chosen) {
  std::string text = fmt::format(
      "# The schemes that --fit chose.\nfit_stage:\n  fit_modifiers:\n    {}:\n      "
      "ignore: {}\n      config_groups:\n",
      chosen.groups[0].settings->method.algorithm->modifier, to_yaml(chosen.ignore));
  for (const Quantization::Group& group : chosen.groups) {
    text += fmt::format("        {}:\n          weights: {}\n          targets:\n", group.name,
                        group.settings->encoding.weights.to_json(Operand::kWeights).dump());
    for (const Target& target : group.targets)
      text += fmt::format("            - {}\n", Json(target.selector.text()).dump());
  }
  return text;
}

}  // namespace burnish
