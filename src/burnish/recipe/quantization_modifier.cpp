// The modifiers that give layers a scheme.

#include <set>

#include "base/error.h"
#include "recipe/modifiers.h"

namespace burnish {
namespace {

constexpr const char* kUnquantized = "UNQUANTIZED";
constexpr const char* kExpectedTargets = "the modules to quantize, such as [Linear]";

// The keys for a layer's weights, inputs or outputs: in a config group, as a modifier's override,
// and under `observer`.
struct OperandKeys {
  const char* arguments;
  const char* observer;
  const char* entry;
};
constexpr OperandKeys kWeightKeys = {"weights", "weight_observer", "weights"};
constexpr auto kSideKeys =
    std::to_array<OperandKeys>({{"input_activations", "input_observer", "input"},
                                {"output_activations", "output_observer", "output"}});

void require_argument_keys(const Json& arguments) {
  arguments.require_keys({"num_bits", "type", "symmetric", "strategy", "group_size",
                          "block_structure", "dynamic", "actorder", "scale_dtype", "zp_dtype",
                          "observer", "observer_kwargs"});
}

// A config may carry entries that mean nothing for its scheme. In a recipe they are mistakes.
Scheme read_scheme(const Json& arguments, Operand operand) {
  require_argument_keys(arguments);
  const Scheme scheme = Scheme::from_json(arguments, operand);
  const Json size = arguments["group_size"];
  if (scheme.strategy != Strategy::kGroup && size.or_else(0).integer(-1, INT32_MAX) > 0) {
    size.reject("none, unless the strategy is group or tensor_group");
  }
  if (scheme.strategy != Strategy::kBlock && !arguments["block_structure"].is_null()) {
    arguments["block_structure"].reject("none, unless the strategy is block");
  }
  if (const Json type = arguments["scale_dtype"]; !type.is_null()) {
    if (scheme.grid.scaling == Scaling::kPlain) type.reject("none: scales have the model's type");
    const bool nested = scheme.grid.scaling == Scaling::kNested;
    std::ignore = type.choice({nested ? "float8_e4m3fn" : "uint8"}, "torch.");
  }
  if (!scheme.grid.symmetric) {
    std::ignore = arguments["zp_dtype"].or_else("int8").choice({"int8"}, "torch.");
  }
  return scheme;
}

// Reads `actorder`: whether the most active column is quantized first. Returns nothing if unset.
std::optional<bool> read_order(const Json& entry, Log& log) {
  if (entry.is_null() || entry.equals(false)) return std::nullopt;
  if (entry.equals(true) || entry.choice({"static", "weight", "group", "dynamic"}) > 1) {
    log.warn(
        "{} is taken as `weight`, which quantizes the columns in the same order. Reordered groups "
        "need a `g_idx` tensor, which compressed-tensors has dropped and vLLM would ignore.",
        entry.place());
  }
  return true;
}

class QuantizationReader {
 public:
  QuantizationReader(const Json& fields, Method method, Log& log)
      : fields_(fields), log_(log), method_(std::move(method)), result_{fields.place()} {
    if (const Json listed = fields["observer"]; !listed.is_null()) {
      if (!listed.is_object()) listed.reject("a map such as {weights: mse}, or `weight_observer`");
      listed.require_keys({"weights", "input", "output"});
    }
    result_.ignore = read_targets(fields["ignore"]);
    if (!method_.algorithm->takes_sweep_options) return;
    if (fields.contains("actorder")) order_ = read_order(fields["actorder"], log).value_or(false);
    method_.sweep.damping =
        fields["dampening_frac"].or_else(fields["percdamp"]).or_else(0.01).number(0, 1000);
    std::ignore = fields["block_size"].or_else(1).integer(1, INT32_MAX);  // It has no effect.
  }

  Quantization read() {
    const Json scheme = fields_["scheme"];
    const Json groups = fields_["config_groups"];
    const Json targets = fields_["targets"].or_else(kLinearClass);
    if (!scheme.is_null() && !groups.is_empty())
      scheme.reject("none, since there are config_groups");
    if (scheme.is_object()) {
      for (const auto& [name, entry] : scheme.members()) add_preset(entry.holding(name), entry);
    } else if (!scheme.is_null()) {
      add_preset(scheme, targets);
    } else if (!groups.is_empty()) {
      for (const auto& [name, group] : groups.members()) add_group(name, group);
    } else if (method_.algorithm == &kGptqAlgorithm) {
      result_.sweep = {method_.sweep.damping, order_, read_targets(targets)};
    }
    if (const Json cache = fields_["kv_cache_scheme"]; !cache.is_null()) add_attention(cache, "");
    if (result_.groups.empty() && !result_.sweep && !result_.attention) {
      throw InputError("{} would change nothing. Give it a `scheme`, such as W4A16.",
                       result_.place);
    }
    const bool usual = targets.equals(kLinearClass) || targets.equals(Json::array({kLinearClass}));
    if (!usual && !scheme.is_string() && !result_.sweep) {
      log_.warn("{} has no effect, since it is only for a `scheme` that is one name.",
                targets.place());
    }
    for (const OperandKeys& keys : {kWeightKeys, kSideKeys[0], kSideKeys[1]}) {
      const Json name = override_of(keys);
      if (name.is_null() || observed_.contains(keys.entry)) continue;
      read_observer(name, {}, {}, Operand::kWeights, log_);  // A misspelt name is reported first.
      log_.warn("{} has no effect, since this modifier calibrates no such scale.", name.place());
    }
    return result_;
  }

 private:
  [[nodiscard]] Json override_of(const OperandKeys& keys) const {
    const Json direct = fields_[keys.observer];
    const Json listed = fields_["observer"][keys.entry];
    if (!direct.is_null() && !listed.is_null()) direct.reject("none, since `observer` names one");
    return direct.or_else(listed);
  }

  void add_preset(const Json& name, const Json& targets) {
    std::vector<std::string> names = preset_names();
    names.emplace_back(kUnquantized);
    const std::string& preset = names[name.choice(names)];
    result_.groups.push_back({preset, name.place(), require_targets(targets, kExpectedTargets)});
    if (preset != kUnquantized)
      result_.groups.back().settings = layer_quantization(find_preset(preset), {});
  }

  void add_group(const std::string& name, const Json& group) {
    if (group.is_array()) return add_preset(group.holding(name), group);
    group.require_keys({"targets", "weights", "input_activations", "output_activations", "format"});
    const std::vector<Target> targets = require_targets(group["targets"], kExpectedTargets);
    if (!group["weights"].is_null()) {
      result_.groups.push_back({name, group.place(), targets,
                                layer_quantization(read_encoding(group), group),
                                !group["format"].is_null()});
    } else if (group["input_activations"].is_null() && group["output_activations"].is_null()) {
      result_.groups.push_back({kUnquantized, group.place(), targets});
    } else if (targets.size() == 1 && targets[0].selector.text().ends_with("Attention") &&
               group["output_activations"].is_null()) {
      add_attention(group["input_activations"], targets[0].selector.text());
    } else {
      group["weights"].reject(
          "quantization arguments, unless the one target is attention's class. No runtime "
          "quantizes only a linear layer's activations, and the cache has `kv_cache_scheme`");
    }
  }

  static Encoding read_encoding(const Json& group) {
    Encoding encoding{read_scheme(group["weights"], Operand::kWeights)};
    for (const Side side : kSides) {
      const Json arguments = group[kSideKeys[static_cast<int>(side)].arguments];
      if (arguments.is_null()) continue;
      (side == Side::kInput ? encoding.inputs : encoding.outputs) =
          read_scheme(arguments, Operand::kInputs);
    }
    const Json name = group["format"];
    encoding.format = name.is_null() ? default_format(encoding.weights, encoding.inputs.has_value())
                                     : &find_format(name);
    if (encoding.format == nullptr) {
      throw InputError("{}: no format holds {}. Start from a preset such as NVFP4 or MXFP4.",
                       group["weights"].place(), encoding.weights.description());
    }
    if (!encoding.format->holds(encoding.weights)) {
      name.reject("a format that holds " + encoding.weights.description());
    }
    if (encoding.format == &kMarlin24Format)
      name.reject("none: ask a `SparseStorageModifier` for it");
    return encoding;
  }

  // `group` is null for a preset.
  LayerQuantization layer_quantization(const Encoding& encoding, const Json& group) {
    Method method = method_;
    method.weights = observer(kWeightKeys, group, encoding.weights, Operand::kWeights);
    for (const Side side : kSides) {
      if (!encoding.has_scale(side)) continue;
      const int index = static_cast<int>(side);
      method.activations[index] =
          observer(kSideKeys[index], group, *encoding.at(side), Operand::kInputs);
    }
    const Algorithm& algorithm = *method.algorithm;
    if (method.weights.search &&
        (method.auto_round ||
         (algorithm.searches_scales && encoding.weights.group_shape().rows == 1))) {
      log_.warn("{}: the observer of the weights has no effect, since {} their ranges.",
                result_.place, method.auto_round ? "AutoRound learns" : "this modifier searches");
      method.weights = {};
    }
    const Json entry = group["weights"]["actorder"];
    const std::optional<bool> own = read_order(entry, log_);
    if (own && order_ == false) entry.reject("none, since the modifier's `actorder` is null");
    method.sweep.active_first = own.value_or(order_.value_or(method.algorithm->needs_data));
    return {encoding, method};
  }

  Observer observer(const OperandKeys& keys, const Json& group, const Scheme& scheme,
                    Operand operand) {
    observed_.insert(keys.entry);
    const Json arguments = group[keys.arguments];
    return read_observer(override_of(keys).or_else(arguments["observer"]),
                         arguments["observer_kwargs"], scheme, operand, log_);
  }

  void add_attention(const Json& arguments, const std::string& query_target) {
    require_argument_keys(arguments);
    for (const char* key : {"group_size", "block_structure"}) {
      if (!arguments[key].is_null())
        arguments[key].reject("none: attention has no groups or blocks");
    }
    AttentionScheme scheme = AttentionScheme::from_json(arguments);
    scheme.query_target = query_target;
    if (const auto& first = result_.attention) {
      if (first->scheme.grid == scheme.grid && first->scheme.per_head == scheme.per_head) return;
      arguments.reject("the same as attention's other scheme, at " + first->place);
    }
    result_.attention = {scheme,
                         read_observer(arguments["observer"], arguments["observer_kwargs"],
                                       {scheme.grid, Strategy::kTensor}, Operand::kInputs, log_),
                         arguments.place()};
  }

  const Json& fields_;
  Log& log_;
  Method method_;
  std::optional<bool> order_;
  std::set<std::string> observed_;
  Quantization result_;
};

void read_auto_round_modifier(const Json& fields, Recipe& recipe, Log& log) {
  AutoRoundOptions options{fields["iters"].or_else(200).integer(0, 1 << 20),
                           fields["batch_size"].or_else(8).integer(1, 1 << 20)};
  if (!fields["lr"].is_null()) options.rate = fields["lr"].number(0, 1);
  recipe.quantizations.push_back(QuantizationReader(fields, {.auto_round = options}, log).read());
}

void skip_gatherer(const Json& fields, Recipe& /*recipe*/, Log& log) {
  log.note("{} is not needed: imatrix observers collect their own statistics.", fields.place());
}

}  // namespace

Modifier::Keys quantization_keys(const Algorithm& algorithm) {
  std::vector<std::string> keys = {"targets",         "ignore",
                                   "scheme",          "config_groups",
                                   "kv_cache_scheme", "observer",
                                   "weight_observer", "input_observer",
                                   "output_observer", "bypass_divisibility_checks"};
  if (algorithm.takes_sweep_options)
    keys.insert(keys.end(), {"block_size", "dampening_frac", "percdamp", "actorder"});
  return keys;
}

void read_quantization_modifier(const Algorithm& algorithm, const Json& fields, Recipe& recipe,
                                Log& log) {
  recipe.quantizations.push_back(QuantizationReader(fields, {&algorithm}, log).read());
}

void add_quantization_modifiers(std::vector<Modifier>& modifiers) {
  for (const Algorithm* algorithm : all_algorithms()) {
    modifiers.push_back({std::string(algorithm->modifier), quantization_keys(*algorithm),
                         std::bind_front(read_quantization_modifier, std::cref(*algorithm))});
  }
  const Modifier::Keys keys = quantization_keys(kRtnAlgorithm);
  modifiers.push_back({"AutoRoundModifier", joined_keys(keys, {"iters", "batch_size", "lr"}),
                       read_auto_round_modifier});
  modifiers.push_back({"IMatrixGatherer", {"targets", "ignore", "weight_observer"}, skip_gatherer});
}

}  // namespace burnish
