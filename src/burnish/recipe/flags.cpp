#include "recipe/flags.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/text.h"
#include "recipe/grammar.h"

namespace burnish {
namespace {

// What most published W8A8 recipes use.
constexpr float kChainStrength = 0.8F;

void require_no_flags(const CompressOptions& options) {
  for (const auto& [flag, given] : {std::pair{"--scheme", !options.scheme.empty()},
                                    {"--layer-scheme", !options.layer_schemes.empty()},
                                    {"--method", !options.method.empty()},
                                    {"--group-size", options.group_size.has_value()},
                                    {"--ignore", !options.ignore.empty()}}) {
    if (given) throw InputError("{} cannot be combined with --recipe. Say it in the recipe.", flag);
  }
}

Quantization quantization_of(std::string scheme, const std::string& targets, const char* flag) {
  const Encoding encoding = find_preset(scheme);
  for (char& letter : scheme) letter = static_cast<char>(std::toupper(letter));
  return {flag, {{scheme, flag, {{Selector(targets), flag}}, Treatment{encoding}}}};
}

Quantization layer_scheme(const std::string& entry) {
  const size_t equals = entry.rfind('=');
  if (equals == std::string::npos) {
    throw InputError(
        "--layer-scheme is \"{}\"; expected a selector and a scheme, as in "
        "\"re:.*down_proj=FP8_DYNAMIC\".",
        entry);
  }
  return quantization_of(entry.substr(equals + 1), entry.substr(0, equals), "--layer-scheme");
}

// In a mix, it is for those schemes that leave the size open.
void set_group_size(const std::vector<Treatment*>& treatments, int64_t size) {
  const bool any_open = std::any_of(treatments.begin(), treatments.end(), [](const Treatment* one) {
    return one->encoding.weights.has_free_group_size();
  });
  for (Treatment* treatment : treatments) {
    Scheme& weights = treatment->encoding.weights;
    if (weights.has_free_group_size() || !any_open) {
      weights = weights.with_group_size(size, "--group-size");
    }
  }
}

// Returns the algorithm, and adds what comes before it.
const Algorithm& choose_method(const CompressOptions& options,
                               const std::vector<Treatment*>& treatments, Recipe& recipe,
                               Log& log) {
  const std::string method = lower_case(options.method);
  if (method == "rtn" || (method.empty() && options.dataset.empty())) return rtn_algorithm();
  if (method == "awq") {
    Smoothing awq{"--method awq", &awq_smoother()};
    for (const Treatment* treatment : treatments) {
      if (treatment->encoding.weights.strategy != Strategy::kTensor) continue;
      awq.options.duo = SmoothingOptions::Duo::kNever;
    }
    recipe.edits.emplace_back(awq);
    return rtn_algorithm();
  }
  const std::optional<Scheme>& inputs = treatments[0]->encoding.inputs;
  if (method.empty() && inputs && !inputs->grid.floating) {
    log.note("Integer inputs suffer from outliers, so SmoothQuant comes before GPTQ.");
    recipe.edits.emplace_back(
        Smoothing{"--scheme", &smoothquant_smoother(), {.strength = kChainStrength}});
  } else if (!method.empty() && method != "gptq") {
    throw InputError("Unknown method \"{}\". The methods are awq, gptq and rtn.", options.method);
  }
  return gptq_algorithm();
}

std::string spell_out(const Smoothing& smoothing) {
  if (smoothing.smoother == &awq_smoother()) {
    return fmt::format("    AWQModifier:\n      duo_scaling: {}\n",
                       smoothing.options.duo == SmoothingOptions::Duo::kAlways);
  }
  return fmt::format("    SmoothQuantModifier:\n      smoothing_strength: {}\n",
                     smoothing.options.strength);
}

// JSON is YAML too, and its quoting keeps any selector a string.
std::string spell_out(const Quantization& quantization, std::vector<std::string> ignore) {
  const Quantization::Group& group = quantization.groups[0];
  const auto& [encoding, method] = *group.treatment;
  for (const Target& target : quantization.ignore) ignore.push_back(target.selector.text());
  const std::string targets = Json::array({group.targets[0].selector.text()}).dump();
  std::string text = fmt::format("    {}Modifier:\n      ignore: {}\n",
                                 method.algorithm == &gptq_algorithm() ? "GPTQ" : "Quantization",
                                 Json::array_of(ignore).dump());
  if (encoding == find_preset(group.name)) {
    return text + fmt::format("      targets: {}\n      scheme: {}\n", targets, group.name);
  }
  text +=
      fmt::format("      config_groups:\n        {}:\n          targets: {}\n", "group_0", targets);
  text +=
      fmt::format("          weights: {}\n", encoding.weights.to_json(Operand::kWeights).dump());
  if (!encoding.inputs) return text;
  return text + fmt::format("          input_activations: {}\n",
                            encoding.inputs->to_json(Operand::kInputs).dump());
}

}  // namespace

Recipe recipe_of(const CompressOptions& options, Log& log) {
  if (!options.recipe.empty()) {
    require_no_flags(options);
    return read_recipe(options.recipe, log);
  }
  if (options.scheme.empty()) {
    throw InputError("Say how to compress, with --scheme (such as W4A16) or --recipe.");
  }
  Recipe recipe{.source = "The flags",
                .quantizations = {quantization_of(options.scheme, kLinearClass, "--scheme")},
                .from_flags = true,
                .fits_group_size = !options.group_size};
  for (const std::string& entry : options.layer_schemes) {
    recipe.quantizations.push_back(layer_scheme(entry));
  }
  std::vector<Treatment*> treatments;
  for (Quantization& quantization : recipe.quantizations) {
    treatments.push_back(&*quantization.groups[0].treatment);
    for (const std::string& text : options.ignore) {
      quantization.ignore.push_back({Selector(text), "--ignore"});
    }
  }
  if (options.group_size) set_group_size(treatments, *options.group_size);
  const Algorithm& algorithm = choose_method(options, treatments, recipe, log);
  for (Treatment* treatment : treatments) treatment->method.algorithm = &algorithm;
  return recipe;
}

std::string spell_out(const Recipe& flags, const std::vector<std::string>& spared) {
  std::string text = "default_stage:\n  default_modifiers:\n";
  for (const Recipe::Edit& edit : flags.edits) text += spell_out(std::get<Smoothing>(edit));
  for (size_t i = 0; i < flags.quantizations.size(); ++i) {
    if (i > 0) text += fmt::format("  layer_scheme_{}_modifiers:\n", i);
    text += spell_out(flags.quantizations[i], spared);
  }
  return text;
}

}  // namespace burnish
