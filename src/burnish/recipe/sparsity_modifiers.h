#pragma once

// Readers for the modifiers that prune, train and store sparse. The keys of `fields` have already
// been checked. Each reader throws InputError.

#include "recipe/recipe.h"

namespace burnish {

/// The keys that a pruner's modifier accepts. MagnitudePruningModifier has others, since it also
/// trains.
std::vector<std::string> pruning_keys(const Pruner& pruner);

// These read a modifier in a one-shot stage.
void read_pruning_modifier(const Pruner& pruner, const Json& fields, Recipe& recipe, Log& log);
void read_magnitude_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_reap_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_storage_modifier(const Json& fields, Recipe& recipe, Log& log);

// These read a modifier in a training stage.
void train_constant_modifier(const Json& fields, Training& training, Log& log);
void train_magnitude_modifier(const Json& fields, Training& training, Log& log);
void train_distillation_modifier(const Json& fields, Training& training, Log& log);

std::vector<std::string> sparse_format_names();
/// Adds storage in the format that `name` gives, unless that is "dense".
void add_storage(const Json& name, SparseStorage storage, Recipe& recipe);

}  // namespace burnish
