#include "recipe/modifiers.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace burnish {
namespace {

// These keys only tune how llm-compressor runs, and have no effect on the result.
Modifier::Keys hint_keys() {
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

Modifier find_modifier(const std::string& name, const Json& fields) {
  std::vector<Modifier> modifiers;
  add_quantization_modifiers(modifiers);
  add_edit_modifiers(modifiers);
  add_sparsity_modifiers(modifiers);
  for (const Modifier& modifier : modifiers) {
    if (modifier.name == name) return modifier;
    if (std::ranges::count(modifier.keys, name) > 0) {
      throw InputError("{} is a key, but is at the level of the modifiers. Indent it further.",
                       fields.place());
    }
  }
  throw InputError("{} is not a modifier. The nearest is `{}`.", fields.place(),
                   nearest(name, map_to_vector(modifiers, &Modifier::name)));
}

}  // namespace

Modifier::Keys joined_keys(Modifier::Keys keys, const Modifier::Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

void read_modifier(const std::string& name, const Json& fields, bool trains, Recipe& recipe,
                   Log& log) {
  const Modifier modifier = find_modifier(name, fields);
  const Json given = fields.or_else(Json::object({}));
  for (const auto& [key, entry] : given.members()) {
    if (key.ends_with("Modifier") || key.ends_with("_modifiers") || key.ends_with("_stage"))
      throw InputError("{} is inside `{}`. Indent it less.", entry.place(), name);
  }
  given.require_keys(joined_keys(
      joined_keys(modifier.keys, hint_keys()),
      {"start", "end", "update", "index", "group", "requires_calibration_data", "quantize"}));
  if (trains ? modifier.train == nullptr : modifier.read == nullptr) {
    throw InputError("{} cannot run in a stage that {}. Move it to a stage of its own.",
                     fields.place(), trains ? "trains" : "does not train");
  }
  for (const std::string& key : hint_keys()) {
    if (given[key].is_null()) continue;
    log.note("{} only tunes how llm-compressor runs, and has no effect.", given[key].place());
  }
  if (!given["quantize"].or_else(true).equals(true)) given["quantize"].reject("true");

  if (trains) return modifier.train(given, std::get<Training>(recipe.steps.back()), log);
  const size_t edits = recipe.edits.size();
  const size_t steps = recipe.steps.size();
  const bool quantized = !recipe.quantizations.empty();
  modifier.read(given, recipe, log);
  if (quantized && (recipe.edits.size() > edits || recipe.steps.size() > steps))
    log.warn("{} comes after a quantizing modifier, but runs before it.", fields.place());
}

}  // namespace burnish
