// The modifiers that smooth or rotate.

#include <set>

#include "base/error.h"
#include "recipe/modifiers.h"

namespace burnish {
namespace {

Smoothing::Mapping read_mapping(const Json& entry, Log& log) {
  const bool paired = entry.is_array();
  if (paired && entry.items().size() != 2) entry.reject("[[balance layers], smooth layer]");
  if (!paired) {
    entry.require_keys({"smooth_layer", "balance_layers", "activation_hook_target"});
    if (const Json hook = entry["activation_hook_target"]; !hook.is_null()) {
      log.note("{} has no effect: the balance layers' own input is observed.", hook.place());
    }
  }
  const Json source = paired ? entry.items()[1] : entry["smooth_layer"];
  const Json readers = paired ? entry.items()[0] : entry["balance_layers"];
  if (!source.is_string()) source.reject("one selector, for the layer to smooth");
  if (readers.is_empty()) readers.reject("the layers to balance");
  return {read_targets(source)[0], read_targets(readers)};
}

Smoothing read_smoothing(const Json& fields, const Smoother& smoother, Log& log) {
  Smoothing smoothing{fields.place(), &smoother};
  if (const Json mappings = fields["mappings"]; !mappings.is_null()) {
    if (mappings.is_empty()) mappings.reject("some mappings, or null for the model's own");
    for (const Json& entry : mappings.items()) {
      smoothing.mappings.push_back(read_mapping(entry, log));
    }
  }
  return smoothing;
}

// `algorithm` is the default for the key of that name.
void read_equalizer(const char* algorithm, const Json& fields, Recipe& recipe, Log& log) {
  const bool plain =
      fields["algorithm"].or_else(algorithm).choice({"smoothquant", "log_equalization"}) == 0;
  Smoothing smoothing =
      read_smoothing(fields, plain ? kSmoothQuantSmoother : kLogEqualizationSmoother, log);
  smoothing.options.strength =
      static_cast<float>(fields["smoothing_strength"].or_else(0.5).number(0, 1));
  smoothing.ignore = read_targets(fields["ignore"]);
  recipe.edits.emplace_back(std::move(smoothing));
}

Rotating read_rotating(const Json& fields, const char* name, const char* kind) {
  for (const char* key : {"randomize", "learnable"}) {
    if (fields[key].or_else(false).boolean()) {
      fields[key].reject("false; llm-compressor has not implemented it either");
    }
  }
  const Json block = fields["transform_block_size"];
  // GCC 12 destroys a member in bare braces twice if a later one throws.
  return {
      .place = fields.place(),
      .name = name,
      .prototype =
          TransformGroup{
              .place = fields.place(),
              .kind = TransformGroup::kind_of(fields["transform_type"].or_else(kind)),
              .block = block.is_null() ? 0 : block.integer(1, 1 << 24),
              .precision = TransformGroup::precision_of(fields["precision"].or_else("float64"))},
      .transform_config = read_transforms(fields["transform_config"])};
}

// Returns the index in `names` of each rotation that the entry lists.
std::set<size_t> read_rotations(const Json& entry, const std::vector<std::string>& names) {
  if (entry.is_empty()) entry.reject("at least one rotation");
  std::set<size_t> chosen;
  for (const Json& item : entry.is_string() ? std::vector{entry} : entry.items()) {
    chosen.insert(item.choice(names));
  }
  return chosen;
}

void read_awq_modifier(const Json& fields, Recipe& recipe, Log& log) {
  using Duo = SmoothingOptions::Duo;
  Smoothing smoothing = read_smoothing(fields, kAwqSmoother, log);
  const Json duo = fields["duo_scaling"].or_else(true);
  const bool both = duo.equals("both");
  if (!both && !duo.equals(true) && !duo.equals(false)) duo.reject("true, false or both");
  smoothing.options.duo = both ? Duo::kBoth : (duo.boolean() ? Duo::kAlways : Duo::kNever);
  smoothing.options.candidates = static_cast<int>(fields["n_grid"].or_else(20).integer(4, 1000));
  recipe.edits.emplace_back(std::move(smoothing));

  // Up to llm-compressor 0.10, AWQModifier also quantized.
  if (!fields["scheme"].or_else(fields["kv_cache_scheme"]).is_null() ||
      !fields["config_groups"].is_empty())
    return read_quantization_modifier(kRtnAlgorithm, fields, recipe, log);
  for (const std::string& key : quantization_keys(kRtnAlgorithm)) {
    if (fields[key].is_empty() || fields[key].equals(false)) continue;
    throw InputError("{} has no effect without a scheme. Move it to the modifier that quantizes.",
                     fields[key].place());
  }
}

void read_spinquant_modifier(const Json& fields, Recipe& recipe, Log& log) {
  for (const char* key : {"mappings", "norm_mappings"}) {
    if (fields[key].is_null()) continue;
    log.warn("{} has no effect: what is rotated follows from the model.", fields[key].place());
  }
  Rotating rotating = read_rotating(fields, "spinquant", "hadamard");
  rotating.fuses_norms = true;
  const Json names = fields["rotations"].or_else(Json::array({"R1", "R2"}));
  for (const size_t index : read_rotations(names, {"R1", "R2", "R3", "R4"})) {
    if (rotating.transform_config.empty())
      rotating.spins.push_back(static_cast<Rotating::Spin>(index));
  }
  recipe.edits.emplace_back(std::move(rotating));
}

void read_quip_modifier(const Json& fields, Recipe& recipe, Log& /*log*/) {
  using enum Location;
  Rotating rotating = read_rotating(fields, "quip", "random-hadamard");
  const std::vector<Target> targets = read_targets(fields["targets"].or_else(kLinearClass));
  const std::vector<Target> ignore = read_targets(fields["ignore"].or_else("lm_head"));
  const bool resolved = !rotating.transform_config.empty();
  for (const size_t index : read_rotations(fields["rotations"].or_else("v"), {"v", "u"})) {
    if (resolved) break;
    const bool inputs = index == 0;
    TransformGroup& group = rotating.transform_config.emplace_back(rotating.prototype);
    group.name = inputs ? "v" : "u";
    group.uses = {{inputs ? kInput : kWeightOutput, false, targets, ignore},
                  {inputs ? kWeightInput : kOutput, true, targets, ignore}};
  }
  recipe.edits.emplace_back(std::move(rotating));
}

}  // namespace

void add_edit_modifiers(std::vector<Modifier>& modifiers) {
  const Modifier::Keys awq =
      joined_keys(quantization_keys(kRtnAlgorithm), {"mappings", "duo_scaling", "n_grid"});
  const Modifier::Keys smoothing = {"smoothing_strength", "algorithm", "mappings", "ignore"};
  const Modifier::Keys rotating = {"rotations",       "transform_type", "transform_block_size",
                                   "precision",       "randomize",      "learnable",
                                   "transform_config"};
  modifiers.insert(
      modifiers.end(),
      {{"AWQModifier", awq, read_awq_modifier},
       {"SmoothQuantModifier", smoothing, std::bind_front(read_equalizer, "smoothquant")},
       {"LogarithmicEqualizationModifier", smoothing,
        std::bind_front(read_equalizer, "log_equalization")},
       {"SpinQuantModifier", joined_keys(rotating, {"mappings", "norm_mappings"}),
        read_spinquant_modifier},
       {"QuIPModifier", joined_keys(rotating, {"targets", "ignore"}), read_quip_modifier}});
}

}  // namespace burnish
