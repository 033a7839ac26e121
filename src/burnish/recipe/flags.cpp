#include "recipe/flags.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "recipe/grammar.h"
#include "recipe/modifiers.h"

namespace burnish {
namespace {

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

// In a mix of schemes, --group-size applies to those whose format allows any size.
void set_group_size(const std::vector<LayerQuantization*>& all_settings, int64_t size) {
  const auto is_open = [](const auto* one) { return one->encoding.weights.has_free_group_size(); };
  const bool any_open = std::ranges::any_of(all_settings, is_open);
  for (LayerQuantization* settings : all_settings) {
    Scheme& weights = settings->encoding.weights;
    if (weights.has_free_group_size() || !any_open) {
      weights = weights.with_group_size(size, "--group-size");
    }
  }
}

// Returns the algorithm for --method. For AWQ, it also adds the smoothing to the recipe.
const Algorithm& choose_method(const CompressOptions& options,
                               const std::vector<LayerQuantization*>& all_settings,
                               Recipe& recipe) {
  const std::string usual = options.dataset.empty() ? "search" : "refine";
  const std::string method = lower_case(options.method.empty() ? usual : options.method);
  if (method == kAwqSmoother.name) {
    Smoothing awq{"--method awq", &kAwqSmoother};
    const auto strategy_of = [](const auto* one) { return one->encoding.weights.strategy; };
    if (std::ranges::count(all_settings, Strategy::kTensor, strategy_of) > 0)
      awq.options.duo = SmoothingOptions::Duo::kNever;
    recipe.edits.emplace_back(awq);
    return kRtnAlgorithm;
  }
  for (const Algorithm* algorithm : all_algorithms()) {
    if (algorithm->name == method) return *algorithm;
  }
  throw InputError("Unknown method \"{}\". The methods are {}.", options.method,
                   list_of(method_names(), SIZE_MAX));
}

// A flag's value as JSON whose errors name the flag.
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
                  .from_flags = true,
                  .is_default_pruner = options.prune.empty()};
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
  std::vector<LayerQuantization*> all_settings;
  for (Quantization& quantization : recipe.quantizations) {
    all_settings.push_back(&*quantization.groups[0].settings);
    quantization.ignore = targets_from(options.ignore, "--ignore");
  }
  if (options.dataset.empty() && all_settings[0]->encoding == find_preset("FP8"))
    log.note(
        "FP8 needs data for the scales of its activations. FP8_DYNAMIC needs none, and is quick.");
  if (options.group_size) set_group_size(all_settings, *options.group_size);
  const Algorithm& algorithm = choose_method(options, all_settings, recipe);
  for (LayerQuantization* settings : all_settings) settings->method.algorithm = &algorithm;
  return recipe;
}

// No runtime reads a sparse format, so asking for one implies `--runtime none`.
RuntimeChoice runtime_of(const CompressOptions& options, const Recipe& recipe) {
  const RuntimeChoice choice = parse_runtime(options.runtime);
  if (recipe.storage.empty()) return choice;
  if (choice.named == nullptr) return RuntimeChoice::kNone;
  throw InputError(
      "{}: neither vLLM nor transformers reads {}. Leave that out, or leave out --runtime.",
      recipe.storage[0].place, recipe.storage[0].format());
}

// Gives each group that names no `format` the one that vLLM's kernels take. A recipe with bitmask
// storage is left alone: a bitmask needs a byte for each code, and vLLM reads no bitmask.
void use_vllm_formats(Recipe& recipe) {
  const auto is_bitmask = [](const SparseStorage& storage) { return storage.bitmask != nullptr; };
  if (std::ranges::any_of(recipe.storage, is_bitmask)) return;
  for (Quantization& quantization : recipe.quantizations) {
    for (Quantization::Group& group : quantization.groups) {
      if (!group.settings || group.names_format) continue;
      Encoding& encoding = group.settings->encoding;
      const Format* format = vllm_format(encoding.weights, encoding.inputs);
      recipe.packs_for_vllm = recipe.packs_for_vllm || format != encoding.format;
      encoding.format = format;
    }
  }
}

constexpr const char* kUsualSchemes = "W2A16,W3A16,W4A16,W5A16,W6A16,W7A16,W8A16";

void read_limit(const std::string& text, FitRequest& request) {
  std::string typed = lower_case(text);
  std::erase(typed, ' ');
  double number = 0;
  const std::string_view unit =
      std::from_chars(typed.data(), typed.data() + typed.size(), number).ptr;
  const bool in_bits = unit == "bits" || unit == "bit" || unit == "-bit" || unit == "bpw";
  // No model is this small, so a value such as 4.5 or 4b is a mistake.
  const bool too_few = (unit.empty() || unit == "b") && number < 1000;
  if (in_bits ? !(number > 0 && number <= 64) : too_few || unit.find("bit") != unit.npos)
    throw InputError("--fit is \"{}\"; expected a size such as 4.5GB or 4.25bits.", text);
  if (in_bits) {
    request.bits = number;
  } else {
    request.bytes = parse_byte_size(text, "--fit");
  }
}

std::vector<std::string> read_schemes(std::string list) {
  for (char& letter : list) letter = letter == ',' ? ' ' : static_cast<char>(std::toupper(letter));
  std::vector<std::string> names;
  std::istringstream words(list);
  for (std::string name; words >> name;) {
    if (find_preset(name).inputs) {
      throw InputError(
          "--scheme {} also quantizes activations, whose loss --fit cannot estimate. List schemes "
          "such as W4A16,W8A16.",
          name);
    }
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  }
  if (names.size() < 2)
    throw InputError("With --fit, --scheme lists two or more to choose from, as in W4A16,W8A16.");
  return names;
}

FitRequest read_fit(const CompressOptions& options) {
  FitRequest request{read_schemes(options.scheme.empty() ? kUsualSchemes : options.scheme)};
  read_limit(options.fit, request);
  for (const auto& [flag, given] : {std::pair{"--recipe", !options.recipe.empty()},
                                    {"--layer-scheme", !options.layer_schemes.empty()},
                                    {"--method awq", lower_case(options.method) == "awq"}}) {
    if (given) throw InputError("{} cannot be combined with --fit, which writes the recipe.", flag);
  }
  if (!sparsity_flags(options).is_empty())
    throw InputError("--fit only quantizes. Prune in a run of its own, and fit its output.");
  return request;
}

void add_layer_flags(const CompressOptions& options, Recipe& recipe) {
  recipe.quantizes_mtp = options.mtp;
  recipe.keeps_quantized = options.keep_quantized;
  if (!options.mtp && !options.keep_quantized) return;
  const char* flag = options.mtp ? "--mtp" : "--keep-quantized";
  if (recipe.quantizations.empty() || !options.fit.empty())
    throw InputError("{} needs a --scheme or a recipe that quantizes, and no --fit.", flag);
  if (options.keep_quantized && !(recipe.steps.empty() && recipe.edits.empty())) {
    throw InputError(
        "--keep-quantized cannot be combined with smoothing, AWQ, rotations, pruning or training, "
        "which rewrite whole blocks.");
  }
  const auto rotates = [](const Recipe::Edit& edit) {
    return std::holds_alternative<Rotating>(edit);
  };
  if (std::ranges::any_of(recipe.edits, rotates))
    throw InputError("--mtp cannot be combined with rotations.");
}

Recipe build_recipe(const CompressOptions& options, Log& log) {
  Recipe recipe{.source = "The flags", .from_flags = true};
  if (!options.recipe.empty()) {
    require_no_flags(options, "cannot be combined with --recipe. Put that setting in the recipe",
                     false);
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
  add_layer_flags(options, recipe);
  recipe.runtime = runtime_of(options, recipe);
  use_vllm_formats(recipe);
  return recipe;
}

}  // namespace

Recipe recipe_of(const CompressOptions& options, Log& log) {
  if (options.fit.empty()) return build_recipe(options, log);
  FitRequest request = read_fit(options);
  Recipe recipe = uniform_recipe(options, request.schemes[0]);
  recipe.fit = std::move(request);
  return recipe;
}

Recipe uniform_recipe(CompressOptions options, const std::string& scheme) {
  options.scheme = scheme;
  // --fit needs a backward pass anyway, so the gradients for `distill` cost almost nothing.
  if (options.method.empty()) options.method = kDistillAlgorithm.name;
  Log silent;
  return build_recipe(options, silent);
}

std::vector<std::string> method_names() {
  auto names = map_to_vector<std::string>(all_algorithms(), &Algorithm::name);
  names.emplace_back(kAwqSmoother.name);
  return names;
}

std::vector<std::string> pruner_names() {
  return map_to_vector<std::string>(all_pruners(), &Pruner::name);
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

}  // namespace burnish
