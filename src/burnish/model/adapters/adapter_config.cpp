#include "model/adapters/adapter_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

constexpr double kMaxAlpha = 1e9;

// The options that this file reads, and the options that matter only before or during training. The
// adapter's tensors already show which modules were targeted.
constexpr auto kKnownOptions = std::to_array<std::string_view>({"alpha_pattern",
                                                                "astra_config",
                                                                "auto_mapping",
                                                                "base_model_name_or_path",
                                                                "bias",
                                                                "corda_config",
                                                                "ensure_weight_tying",
                                                                "eva_config",
                                                                "exclude_modules",
                                                                "fan_in_fan_out",
                                                                "inference_mode",
                                                                "init_lora_weights",
                                                                "layers_pattern",
                                                                "layers_to_transform",
                                                                "loftq_config",
                                                                "lora_alpha",
                                                                "lora_bias",
                                                                "lora_dropout",
                                                                "lora_ga_config",
                                                                "megatron_config",
                                                                "megatron_core",
                                                                "modules_to_save",
                                                                "peft_type",
                                                                "peft_version",
                                                                "qalora_group_size",
                                                                "r",
                                                                "rank_pattern",
                                                                "revision",
                                                                "runtime_config",
                                                                "target_modules",
                                                                "target_parameters",
                                                                "task_type",
                                                                "trainable_token_indices",
                                                                "use_dora",
                                                                "use_rslora"});

struct NamedMethod {
  std::string_view key;
  const char* name;
};

constexpr auto kRefusedVariants = std::to_array<NamedMethod>({
    {"alora_invocation_tokens", "activated LoRA (aLoRA), which applies only to some tokens"},
    {"layer_replication", "layer replication, which adds blocks to the model"},
    {"arrow_config", "Arrow, which routes each token between several adapters"},
    {"use_qalora", "QA-LoRA"},
    {"use_bdlora", "BD-LoRA"},
    {"kasa_config", "KaSA"},
    {"velora_config", "VeLoRA"},
    {"monteclora_config", "MonteCLoRA"},
});

// These initializations modify the base weights, so the adapter fits only the modified weights.
// Each key is a prefix of `init_lora_weights`.
constexpr auto kInitsThatChangeTheBase = std::to_array<NamedMethod>({
    {"pissa", "PiSSA"},
    {"olora", "OLoRA"},
    {"corda", "CorDA"},
    {"astra", "Astra"},
    {"lora_ga", "LoRA-GA"},
    {"loftq", "LoftQ"},
});

constexpr const char* kMergeInPeft =
    "If peft's merge_and_unload() can merge it, save the result and compress that.";

void require_plain_lora(const Json& config) {
  const Json type = config["peft_type"];
  if (type.string() != "LORA") {
    throw InputError("{} is {}, and only \"LORA\" adapters can be merged. {}", type.place(),
                     type.dump().substr(0, 80), kMergeInPeft);
  }
  for (const auto& [key, value] : config.members()) {
    if (value.is_empty() || value.equals(false) || std::ranges::count(kKnownOptions, key) > 0)
      continue;
    const auto* variant = std::ranges::find(kRefusedVariants, key, &NamedMethod::key);
    if (variant != kRefusedVariants.end()) {
      throw InputError("{} is set, and Burnish cannot merge {}. {}", value.place(), variant->name,
                       kMergeInPeft);
    }
    throw InputError(
        "{} is an option that Burnish does not know, and it may change what the adapter computes. "
        "If it does not, remove it from the file. {}",
        value.place(), kMergeInPeft);
  }
}

void require_unchanged_base(const Json& init) {
  if (init.is_null() || init.equals(true) || init.equals(false)) return;
  const std::string text = lower_case(init.string());
  for (const auto& [start, name] : kInitsThatChangeTheBase) {
    if (!text.starts_with(start)) continue;
    throw InputError(
        "{} is {}. {} changes the base weights before training, so this adapter does not fit the "
        "original model. Convert it to a plain LoRA, with the path_initial_model_for_weight_"
        "conversion argument of peft's save_pretrained. Or, if the base model that you give holds "
        "the changed weights, set init_lora_weights to true.",
        init.place(), init.dump().substr(0, 80), name);
  }
  static_cast<void>(init.choice({"gaussian", "eva", "orthogonal", "mica", "nora"}));
}

// Json sorts an object's keys unless it was parsed as YAML. JSON is valid YAML, so parsing the text
// again as YAML recovers the order.
Json::Members patterns_in_file_order(const Json& config, const std::string& text, const char* key) {
  const Json patterns = config[key].or_else(Json::object({}));
  Json::Members members = patterns.members();
  if (std::ssize(members) > AdapterConfig::kMaxPatterns) {
    throw InputError("{} has {}; the limit is {}. {}", patterns.place(),
                     count_of(std::ssize(members), "pattern"),
                     count_of(AdapterConfig::kMaxPatterns, "pattern"), kMergeInPeft);
  }
  if (members.size() < 2) return members;
  members = Json::parse_yaml(text, config.location())[key].members();
  for (auto& [pattern, value] : members) value = patterns[pattern];
  return members;
}

// As in peft, a pattern matches the end of a name, from its start or from just after a dot.
Selector name_pattern(const std::string& pattern, const Json& value, const MatchBudget& budget) {
  try {
    Selector selector(R"(re:(.*\.)?()" + pattern + ")$");
    selector.set_budget(budget);
    return selector;
  } catch (const InputError& error) {
    throw InputError("{}: {}", value.place(), error.what());
  }
}

double value_for(const std::string& name, const std::vector<std::pair<Selector, double>>& overrides,
                 double fallback) {
  for (const auto& [pattern, value] : overrides) {
    if (pattern.matches(name, "")) return value;
  }
  return fallback;
}

bool is_before_0_19(const std::string& version) {
  int major = 0;
  int minor = 0;
  return std::sscanf(version.c_str(), "%4d.%4d", &major, &minor) != 2 || (major == 0 && minor < 19);
}

}  // namespace

AdapterConfig::AdapterConfig(const std::string& text, const std::string& source) {
  const Json config = Json::parse(text, source);
  if (!config.is_object()) config.reject("an object");
  require_plain_lora(config);
  require_unchanged_base(config["init_lora_weights"]);

  const auto flag = [&](const char* key) { return config[key].or_else(false).boolean(); };
  const auto word = [&](const char* key) { return config[key].or_else("").string(); };
  const auto words = [&](const char* key) {
    return config[key].or_else(Json::array({})).strings();
  };
  base_model = word("base_model_name_or_path");
  revision = word("revision");
  task_type = word("task_type");
  dora = flag("use_dora");
  lora_bias = flag("lora_bias");
  fan_in_fan_out = flag("fan_in_fan_out");
  ensure_weight_tying = flag("ensure_weight_tying");
  target_parameters = words("target_parameters");
  predates_expert_layouts = is_before_0_19(word("peft_version"));
  rank_ = config["r"].or_else(8).integer(1, kMaxRank);
  alpha_ = config["lora_alpha"].or_else(8).number(-kMaxAlpha, kMaxAlpha);
  rslora_ = flag("use_rslora");
  modules_to_save_ = words("modules_to_save");

  const MatchBudget budget;
  for (const auto& [pattern, value] : patterns_in_file_order(config, text, "rank_pattern")) {
    const auto rank = static_cast<double>(value.integer(1, kMaxRank));
    ranks_.emplace_back(name_pattern(pattern, value, budget), rank);
  }
  for (const auto& [pattern, value] : patterns_in_file_order(config, text, "alpha_pattern")) {
    const double alpha = value.number(-kMaxAlpha, kMaxAlpha);
    alphas_.emplace_back(name_pattern(pattern, value, budget), alpha);
  }

  // A plain list applies to the input embedding, which is then the only module with trainable
  // tokens.
  if (const Json tokens = config["trainable_token_indices"]; tokens.is_object()) {
    for (const auto& [module, rows] : tokens.members())
      tokens_[module] = rows.integers(0, INT32_MAX);
  } else if (!tokens.is_null()) {
    tokens_[""] = tokens.integers(0, INT32_MAX);
  }
}

int64_t AdapterConfig::rank_of(const std::string& name) const {
  return static_cast<int64_t>(value_for(name, ranks_, static_cast<double>(rank_)));
}

double AdapterConfig::scale_of(const std::string& name) const {
  const auto rank = static_cast<double>(rank_of(name));
  return value_for(name, alphas_, alpha_) / (rslora_ ? std::sqrt(rank) : rank);
}

bool AdapterConfig::saves_copy_of(const std::string& module) const {
  return std::ranges::any_of(modules_to_save_,
                             [&](const std::string& end) { return module.ends_with(end); });
}

const std::vector<int64_t>* AdapterConfig::tokens_of(const std::string& module) const {
  for (const auto& [end, rows] : tokens_) {
    if (module.ends_with(end)) return &rows;
  }
  return nullptr;
}

}  // namespace burnish
