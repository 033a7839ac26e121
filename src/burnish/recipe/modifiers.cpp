#include "recipe/modifiers.h"

#include "base/error.h"
#include "base/text.h"
#include "recipe/edit_modifiers.h"
#include "recipe/quantization_modifier.h"

namespace burnish {
namespace {

using Keys = std::vector<std::string>;

Keys operator+(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

// These only tune how llm-compressor goes about its work.
Keys hint_keys() {
  return {"sequential_update",    "sequential_targets",   "update_size",
          "offload_hessians",     "offload_device",       "max_chunk_memory",
          "leave_enabled",        "batched_quantization", "target_ids",
          "device_ids",           "enable_torch_compile", "disable_quantization_observer_epoch",
          "num_calibration_steps"};
}

Keys common_keys() {
  return hint_keys() +
         Keys{"start", "end", "update", "index", "group", "requires_calibration_data", "quantize"};
}

struct Modifier {
  std::string name;
  Keys keys;
  void (*read)(const Json& fields, Recipe& recipe, Log& log) = nullptr;  // Null if it cannot run.
};

std::vector<Modifier> modifiers() {
  const Keys quantizing = quantization_keys();
  const Keys smoothing = {"smoothing_strength", "algorithm", "mappings", "ignore"};
  const Keys rotating = {"rotations", "transform_type", "transform_block_size", "precision",
                         "randomize", "learnable",      "transform_config"};
  const Keys pruning = {"sparsity",  "sparsity_profile", "mask_structure", "owl_m",
                        "owl_lmbda", "targets",          "ignore"};
  const Keys sweeping = {"block_size", "dampening_frac", "percdamp"};
  return {
      {"QuantizationModifier", quantizing, read_quantization_modifier},
      {"GPTQModifier", quantizing + sweeping + Keys{"actorder"}, read_gptq_modifier},
      {"AWQModifier", quantizing + Keys{"mappings", "duo_scaling", "n_grid"}, read_awq_modifier},
      {"SmoothQuantModifier", smoothing, read_smoothquant_modifier},
      {"LogarithmicEqualizationModifier", smoothing, read_log_equalization_modifier},
      {"SpinQuantModifier", rotating + Keys{"mappings", "norm_mappings"}, read_spinquant_modifier},
      {"QuIPModifier", rotating + Keys{"targets", "ignore"}, read_quip_modifier},
      {"IMatrixGatherer",
       {"targets", "ignore", "weight_observer"},
       [](const Json& fields, Recipe& /*recipe*/, Log& log) {
         log.note("{} is not needed: an imatrix observer gathers its own.", fields.place());
       }},
      {"SparseGPTModifier", pruning + sweeping + Keys{"preserve_sparsity_mask"}},
      {"WandaPruningModifier", pruning},
      {"ConstantPruningModifier", {"targets"}},
      {"MagnitudePruningModifier",
       {"targets", "init_sparsity", "final_sparsity", "update_scheduler", "scheduler_args",
        "mask_structure", "apply_globally"}},
      {"OutputDistillationModifier",
       {"targets", "comparison", "comparison_args", "transforms", "transforms_args", "orig_scale",
        "distill_scale", "offload_layer_output"}},
      {"AutoRoundModifier", quantizing + Keys{"iters", "batch_size", "lr", "disable_opt_rtn"}},
      {"REAPPruningModifier", {"sparsity", "ignore", "report_path"}},
  };
}

Modifier find_modifier(const std::string& name, const Json& fields) {
  Keys names;
  for (const Modifier& modifier : modifiers()) {
    if (modifier.name == name) return modifier;
    names.push_back(modifier.name);
  }
  for (const Modifier& modifier : modifiers()) {
    if (std::count(modifier.keys.begin(), modifier.keys.end(), name) == 0) continue;
    throw InputError("{} is a key of a modifier, but stands beside them. Indent it further.",
                     fields.place());
  }
  throw InputError("{} is not a modifier. The nearest is `{}`.", fields.place(),
                   nearest(name, names));
}

}  // namespace

void ModifierReader::read(const std::string& name, const Json& fields) {
  const Modifier modifier = find_modifier(name, fields);
  const Json given = fields.or_else(Json::object({}));
  for (const auto& [key, entry] : given.members()) {
    if (key.ends_with("Modifier") || key.ends_with("_modifiers") || key.ends_with("_stage")) {
      throw InputError("{} is inside `{}`. Indent it less.", entry.place(), name);
    }
  }
  given.require_keys(modifier.keys + common_keys());
  if (modifier.read == nullptr) return postpone(fields.location(), name);

  read_hints(given);
  const size_t edits = recipe_.edits.size();
  const bool quantized = !recipe_.quantizations.empty();
  modifier.read(given, recipe_, log_);
  if (quantized && recipe_.edits.size() > edits) {
    log_.warn("{} comes after a quantizing modifier, but runs before it.", fields.place());
  }
}

void ModifierReader::read_hints(const Json& fields) {
  for (const std::string& key : hint_keys()) {
    if (fields[key].is_null()) continue;
    log_.note("{} only tunes how llm-compressor runs, and has no effect.", fields[key].place());
  }
  if (!fields["quantize"].or_else(true).equals(true)) fields["quantize"].reject("true");
}

void ModifierReader::postpone(const std::string& location, const std::string& what) {
  postponed_.push_back(fmt::format("{} ({})", what, location));
}

void ModifierReader::finish() const {
  if (!postponed_.empty()) {
    throw InputError(
        "The recipe is valid, but this version cannot run {}. Remove {} to run the rest.",
        list_of(postponed_), postponed_.size() > 1 ? "those" : "that");
  }
  if (recipe_.edits.empty() && recipe_.quantizations.empty()) {
    throw InputError("{} would change nothing. Add a modifier such as `QuantizationModifier`.",
                     recipe_.source);
  }
}

}  // namespace burnish
