#pragma once

// The modifiers that prune, train and store. Each takes fields whose keys are known to be its own,
// and throws InputError.

#include "recipe/recipe.h"

namespace burnish {

/// Those of a pruner's modifier. That of magnitude has others, since it also trains.
std::vector<std::string> pruning_keys(const Pruner& pruner);

// In a one-shot stage.
void read_pruning_modifier(const Pruner& pruner, const Json& fields, Recipe& recipe, Log& log);
void read_magnitude_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_reap_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_storage_modifier(const Json& fields, Recipe& recipe, Log& log);

// In a training stage.
void train_constant_modifier(const Json& fields, Training& training, Log& log);
void train_magnitude_modifier(const Json& fields, Training& training, Log& log);
void train_distillation_modifier(const Json& fields, Training& training, Log& log);

std::vector<std::string> sparse_format_names();
/// Adds storage in the format that `name` gives, unless that is "dense".
void add_storage(const Json& name, SparseStorage storage, Recipe& recipe);

}  // namespace burnish
