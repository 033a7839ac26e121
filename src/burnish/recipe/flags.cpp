#include "recipe/flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "recipe/grammar.h"
#include "recipe/quantization_modifier.h"
#include "recipe/sparsity_modifiers.h"

namespace burnish {
namespace {

constexpr std::string_view kStageHeading = "default_stage:\n  default_modifiers:\n";

void require_no_flags(const CompressOptions& options, const char* reason, bool may_ignore) {
  for (const auto& [flag, given] : {std::pair{"--scheme", !options.scheme.empty()},
                                    {"--layer-scheme", !options.layer_schemes.empty()},
                                    {"--method", !options.method.empty()},
                                    {"--group-size", options.group_size.has_value()},
                                    {"--ignore", !options.ignore.empty() && !may_ignore}}) {
    if (given) throw InputError("{} {}.", flag, reason);
  }
}

Quantization quantization_of(std::string scheme, const std::string& targets, const char* flag) {
  const Encoding encoding = find_preset(scheme);
  for (char& letter : scheme) letter = static_cast<char>(std::toupper(letter));
  return {flag, {{scheme, flag, {{Selector(targets), flag}}, LayerQuantization{encoding}}}};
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
void set_group_size(const std::vector<LayerQuantization*>& treatments, int64_t size) {
  const bool any_open = std::any_of(
      treatments.begin(), treatments.end(),
      [](const LayerQuantization* one) { return one->encoding.weights.has_free_group_size(); });
  for (LayerQuantization* treatment : treatments) {
    Scheme& weights = treatment->encoding.weights;
    if (weights.has_free_group_size() || !any_open) {
      weights = weights.with_group_size(size, "--group-size");
    }
  }
}

// Returns the algorithm, and adds what comes before it.
const Algorithm& choose_method(const CompressOptions& options,
                               const std::vector<LayerQuantization*>& treatments, Recipe& recipe) {
  const std::string usual = options.dataset.empty() ? "search" : "refine";
  const std::string method = lower_case(options.method.empty() ? usual : options.method);
  if (method == awq_smoother().name) {
    Smoothing awq{"--method awq", &awq_smoother()};
    for (const LayerQuantization* treatment : treatments) {
      if (treatment->encoding.weights.strategy != Strategy::kTensor) continue;
      awq.options.duo = SmoothingOptions::Duo::kNever;
    }
    recipe.edits.emplace_back(awq);
    return rtn_algorithm();
  }
  for (const Algorithm* algorithm : all_algorithms()) {
    if (algorithm->name == method && !algorithm->is_blockwise()) return *algorithm;
  }
  throw InputError("Unknown method \"{}\". The methods are {}.", options.method,
                   list_of(method_names(), SIZE_MAX));
}

// Flags add no smoothing but AWQ's.
std::string spell_out(const Smoothing& awq) {
  return fmt::format("    AWQModifier:\n      duo_scaling: {}\n",
                     awq.options.duo == SmoothingOptions::Duo::kAlways);
}

// JSON is YAML too, and its quoting keeps any selector a string.
std::string spell_out(const std::vector<Target>& targets, std::vector<std::string> texts = {}) {
  for (const Target& target : targets) texts.push_back(target.selector.text());
  return Json::array_of(texts).dump();
}

std::string spell_out(const Quantization& quantization, const std::vector<std::string>& spared) {
  const Quantization::Group& group = quantization.groups[0];
  const auto& [encoding, method] = *group.treatment;
  const std::string targets = spell_out(group.targets);
  std::string text = fmt::format("    {}:\n      ignore: {}\n", method.algorithm->modifier,
                                 spell_out(quantization.ignore, spared));
  if (encoding.weights == find_preset(group.name).weights) {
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

std::vector<Target> targets_from(const std::vector<std::string>& texts, const char* flag) {
  std::vector<Target> targets;
  for (const std::string& text : texts) targets.push_back({Selector(text), flag});
  return targets;
}

// For its messages.
Json value_of(const std::string& flag, const std::string& text) {
  return Json::parse(Json(text).dump(), flag);
}

Pruning pruning_of(const CompressOptions& options) {
  const std::vector<std::string> names = pruner_names();
  const size_t method =
      value_of("--prune", options.prune.empty() ? names[0] : options.prune).choice(names);
  Pruning pruning{.place = "--sparsity",
                  .pruner = all_pruners()[method],
                  .targets = targets_from({kLinearClass}, "--sparsity"),
                  .ignore = targets_from(options.ignore, "--ignore"),
                  .from_flags = true};
  const std::string& text = options.sparsity;
  double share = 0;
  if (text.find(':') != std::string::npos) {
    pruning.structure = read_structure(value_of("--sparsity", text));
    share = Sparsity::of(pruning.structure).share;
  } else {
    const std::string_view unit =
        std::from_chars(text.data(), text.data() + text.size(), share).ptr;
    share = unit.empty() ? share : (unit == "%" ? share / 100 : 0);
  }
  if (!(share > 0 && share < 1))
    value_of("--sparsity", text)
        .reject("a share between 0 and 1, such as 0.5, or a pattern such as 2:4");
  pruning.shares = share;
  return pruning;
}

void add_sparsity(const CompressOptions& options, Recipe& recipe) {
  if (!options.sparsity.empty()) {
    recipe.steps.insert(recipe.steps.begin(), pruning_of(options));
  } else if (!options.prune.empty()) {
    throw InputError("--prune needs --sparsity, such as 0.5 or 2:4.");
  }
  const size_t storages = recipe.storage.size();
  if (!options.sparse_format.empty()) {
    add_storage(value_of("--sparse-format", options.sparse_format),
                {"--sparse-format", targets_from(options.sparse_targets, "--sparse-targets"),
                 targets_from(options.sparse_ignore, "--sparse-ignore")},
                recipe);
  }
  if (recipe.storage.size() == storages &&
      !(options.sparse_targets.empty() && options.sparse_ignore.empty()))
    throw InputError(
        "--sparse-targets and --sparse-ignore need a --sparse-format other than dense.");
}

Recipe quantizing_recipe(const CompressOptions& options, Log& log) {
  const char* flag = options.fit.empty() ? "--scheme" : "--fit";
  Recipe recipe{.source = "The flags",
                .quantizations = {quantization_of(options.scheme, kLinearClass, flag)},
                .from_flags = true,
                .fits_group_size = !options.group_size};
  for (const std::string& entry : options.layer_schemes) {
    recipe.quantizations.push_back(layer_scheme(entry));
  }
  std::vector<LayerQuantization*> treatments;
  for (Quantization& quantization : recipe.quantizations) {
    treatments.push_back(&*quantization.groups[0].treatment);
    quantization.ignore = targets_from(options.ignore, "--ignore");
  }
  if (options.dataset.empty() && treatments[0]->encoding == find_preset("FP8"))
    log.note("FP8 needs data for the scales of its inputs. FP8_DYNAMIC needs none, and is quick.");
  if (options.group_size) set_group_size(treatments, *options.group_size);
  const Algorithm& algorithm = choose_method(options, treatments, recipe);
  for (LayerQuantization* treatment : treatments) treatment->method.algorithm = &algorithm;
  return recipe;
}

// No runtime reads a sparse format, so whoever asks for one has asked for no runtime.
RuntimeChoice runtime_of(const CompressOptions& options, const Recipe& recipe) {
  const RuntimeChoice choice = parse_runtime(options.runtime);
  if (recipe.storage.empty()) return choice;
  if (choice == RuntimeChoice::kAuto || choice == RuntimeChoice::kNone) return RuntimeChoice::kNone;
  throw InputError(
      "{}: neither vLLM nor transformers reads {}. Leave that out, or leave out --runtime.",
      recipe.storage[0].place, recipe.storage[0].format());
}

}  // namespace

Recipe recipe_of(const CompressOptions& options, Log& log) {
  Recipe recipe{.source = "The flags", .from_flags = true};
  if (!options.recipe.empty()) {
    require_no_flags(options, "cannot be combined with --recipe. Say it in the recipe", false);
    recipe = read_recipe(options.recipe, log);
  } else if (!options.scheme.empty()) {
    recipe = quantizing_recipe(options, log);
  }
  add_sparsity(options, recipe);
  if (recipe.is_empty() && !options.sparse_format.empty())
    throw InputError("To undo sparse storage, run `burnish convert --to compressed-tensors`.");
  if (recipe.is_empty())
    throw InputError(
        "Say how to compress, with --scheme (such as W4A16), --fit, --sparsity or --recipe.");
  if (options.recipe.empty() && options.scheme.empty())
    require_no_flags(options, "needs --scheme", !options.sparsity.empty());
  recipe.require_lasting_zeros();
  recipe.runtime = runtime_of(options, recipe);
  use_vllm_formats(recipe);
  return recipe;
}

std::vector<std::string> method_names() {
  std::vector<std::string> names;
  for (const Algorithm* algorithm : all_algorithms()) {
    if (!algorithm->is_blockwise()) names.emplace_back(algorithm->name);
  }
  names.emplace_back(awq_smoother().name);
  return names;
}

std::vector<std::string> pruner_names() {
  std::vector<std::string> names;
  for (const Pruner* pruner : all_pruners()) names.emplace_back(pruner->name);
  return names;
}

Json sparsity_flags(const CompressOptions& options) {
  Json::Members flags = {{"sparsity", options.sparsity},
                         {"prune", options.prune},
                         {"sparse_format", options.sparse_format},
                         {"sparse_targets", Json::array_of(options.sparse_targets)},
                         {"sparse_ignore", Json::array_of(options.sparse_ignore)}};
  std::erase_if(flags,
                [](const auto& flag) { return flag.second.is_empty() || flag.second.equals(""); });
  return Json::object(flags);
}

std::vector<std::string> spared_selectors(const LayerIndex& layer_index, bool with_embeddings) {
  std::vector<std::string> selectors;
  std::vector<std::string> rest;
  for (const std::vector<LinearLayer>& set : layer_index.others) {
    for (const LinearLayer& layer : set) {
      if (layer.role != Role::kEmbedding || with_embeddings) rest.push_back(layer.name);
    }
  }
  for (const Selector& pattern : layer_index.spared_patterns) {
    const auto takes = [&](const std::string& name) { return pattern.matches(name, ""); };
    if (std::erase_if(rest, takes) > 0) selectors.push_back(pattern.text());
  }
  selectors.insert(selectors.end(), rest.begin(), rest.end());
  return selectors;
}

std::string spell_out(const Recipe& flags, const std::vector<std::string>& spared) {
  std::string text(kStageHeading);
  for (const Recipe::Edit& edit : flags.edits) text += spell_out(std::get<Smoothing>(edit));
  for (size_t i = 0; i < flags.quantizations.size(); ++i) {
    if (i > 0) text += fmt::format("  layer_scheme_{}_modifiers:\n", i);
    text += spell_out(flags.quantizations[i], spared);
  }
  return text;
}

std::string resume_key(const Recipe& recipe, std::string text) {
  if (!recipe.from_flags || recipe.quantizations.empty()) return text;
  const auto& [encoding, method] = *recipe.quantizations[0].groups[0].treatment;
  if (!method.algorithm->uses_reference || !encoding.inputs || encoding.inputs->grid.floating)
    return text;
  return text.insert(text.find(kStageHeading) + kStageHeading.size(),
                     "    SmoothQuantModifier:\n      smoothing_strength: 0.8\n");
}

std::string spell_out(const Pruning& flags, const std::vector<std::string>& spared) {
  const bool ramps = flags.pruner == &magnitude_pruner();
  const auto [removed, group] = flags.structure;
  return fmt::format(
      "pruning_stage:\n  pruning_modifiers:\n    {}:\n      {}sparsity: {}\n"
      "      mask_structure: \"{}:{}\"\n      targets: {}\n      ignore: {}\n",
      flags.pruner->modifier, ramps ? "final_" : "", flags.shares.number(), removed, group,
      spell_out(flags.targets), spell_out(flags.ignore, spared));
}

std::string spell_out(const SparseStorage& flags) {
  return fmt::format(
      "storage_stage:\n  storage_modifiers:\n    SparseStorageModifier:\n      format: {}\n"
      "      targets: {}\n      ignore: {}\n",
      flags.format(), spell_out(flags.targets), spell_out(flags.ignore));
}

}  // namespace burnish
