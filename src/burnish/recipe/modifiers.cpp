#include "recipe/modifiers.h"

#include "base/error.h"
#include "base/text.h"
#include "recipe/edit_modifiers.h"
#include "recipe/quantization_modifier.h"
#include "recipe/sparsity_modifiers.h"

namespace burnish {
namespace {

using Keys = std::vector<std::string>;

Keys operator+(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

// These keys only tune how llm-compressor runs, and have no effect on the result.
Keys hint_keys() {
  return {"sequential_update",
          "sequential_targets",
          "update_size",
          "offload_hessians",
          "offload_device",
          "max_chunk_memory",
          "leave_enabled",
          "batched_quantization",
          "target_ids",
          "device_ids",
          "enable_torch_compile",
          "disable_quantization_observer_epoch",
          "num_calibration_steps",
          "offload_layer_output",
          "disable_opt_rtn"};
}

Keys common_keys() {
  return hint_keys() +
         Keys{"start", "end", "update", "index", "group", "requires_calibration_data", "quantize"};
}

struct Modifier {
  std::string name;
  Keys keys;
  // `read` is for a one-shot stage, and `train` for a training stage. Each is null if the modifier
  // cannot run there.
  std::function<void(const Json& fields, Recipe& recipe, Log& log)> read;
  void (*train)(const Json& fields, Training& training, Log& log) = nullptr;
};

// The modifiers that do not simply name one algorithm or pruner.
std::vector<Modifier> special_modifiers() {
  const Keys smoothing = {"smoothing_strength", "algorithm", "mappings", "ignore"};
  const Keys rotating = {"rotations", "transform_type", "transform_block_size", "precision",
                         "randomize", "learnable",      "transform_config"};
  return {
      {"AutoRoundModifier", quantization_keys(rtn_algorithm()) + Keys{"iters", "batch_size", "lr"},
       read_auto_round_modifier},
      {"AWQModifier",
       quantization_keys(rtn_algorithm()) + Keys{"mappings", "duo_scaling", "n_grid"},
       read_awq_modifier},
      {"SmoothQuantModifier", smoothing, read_smoothquant_modifier},
      {"LogarithmicEqualizationModifier", smoothing, read_log_equalization_modifier},
      {"SpinQuantModifier", rotating + Keys{"mappings", "norm_mappings"}, read_spinquant_modifier},
      {"QuIPModifier", rotating + Keys{"targets", "ignore"}, read_quip_modifier},
      {"IMatrixGatherer",
       {"targets", "ignore", "weight_observer"},
       [](const Json& fields, Recipe& /*recipe*/, Log& log) {
         log.note("{} is not needed: an imatrix observer gathers its own.", fields.place());
       }},
      {"ConstantPruningModifier",
       {"targets", "ignore"},
       [](const Json& fields, Recipe& /*recipe*/, Log& log) {
         log.note("{} is not needed outside training: pruned weights always stay zero.",
                  fields.place());
       },
       train_constant_modifier},
      {"MagnitudePruningModifier",
       {"targets", "init_sparsity", "final_sparsity", "update_scheduler", "scheduler_args",
        "mask_structure", "apply_globally", "ignore"},
       read_magnitude_modifier,
       train_magnitude_modifier},
      {"OutputDistillationModifier",
       {"targets", "comparison", "comparison_args", "transforms", "transforms_args", "orig_scale",
        "distill_scale"},
       nullptr,
       train_distillation_modifier},
      {"SparseStorageModifier", {"format", "targets", "ignore"}, read_storage_modifier},
      {"REAPPruningModifier", {"sparsity", "ignore", "report_path"}, read_reap_modifier},
  };
}

std::vector<Modifier> modifiers() {
  std::vector<Modifier> all;
  for (const Algorithm* algorithm : all_algorithms()) {
    all.push_back({std::string(algorithm->modifier), quantization_keys(*algorithm),
                   std::bind_front(read_quantization_modifier, std::cref(*algorithm))});
  }
  for (const Pruner* pruner : all_pruners()) {
    if (pruner == &magnitude_pruner()) continue;
    all.push_back({std::string(pruner->modifier), pruning_keys(*pruner),
                   std::bind_front(read_pruning_modifier, std::cref(*pruner))});
  }
  for (Modifier& modifier : special_modifiers()) all.push_back(std::move(modifier));
  return all;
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

bool only_trains(const std::string& name, const Json& fields) {
  const bool scheduled = fields.contains("start") || fields.contains("end");
  return name == "ConstantPruningModifier" || name == "OutputDistillationModifier" ||
         (name == "MagnitudePruningModifier" && scheduled);
}

void ModifierReader::begin_stage(const std::string& place, bool trains) {
  trains_ = trains;
  if (!trains) return;
  if (!recipe_.quantizations.empty())
    log_.warn("{} comes after a quantizing modifier, but trains before it.", place);
  recipe_.add_step(Training{place}, log_);
}

void ModifierReader::read(const std::string& name, const Json& fields) {
  const Modifier modifier = find_modifier(name, fields);
  const Json given = fields.or_else(Json::object({}));
  for (const auto& [key, entry] : given.members()) {
    if (key.ends_with("Modifier") || key.ends_with("_modifiers") || key.ends_with("_stage")) {
      throw InputError("{} is inside `{}`. Indent it less.", entry.place(), name);
    }
  }
  given.require_keys(modifier.keys + common_keys());
  if (trains_ ? modifier.train == nullptr : modifier.read == nullptr) {
    throw InputError("{} cannot run in a stage that {}. Move it to a stage of its own.",
                     fields.place(), trains_ ? "trains" : "does not train");
  }

  read_hints(given);
  if (trains_) return modifier.train(given, std::get<Training>(recipe_.steps.back()), log_);
  const size_t edits = recipe_.edits.size();
  const size_t steps = recipe_.steps.size();
  const bool quantized = !recipe_.quantizations.empty();
  modifier.read(given, recipe_, log_);
  if (quantized && (recipe_.edits.size() > edits || recipe_.steps.size() > steps)) {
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

void ModifierReader::finish() const {
  if (recipe_.is_empty()) {
    throw InputError("{} would change nothing. Add a modifier such as `QuantizationModifier`.",
                     recipe_.source);
  }
}

}  // namespace burnish
