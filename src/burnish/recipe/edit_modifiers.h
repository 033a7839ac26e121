#pragma once

// The modifiers that rescale or rotate. Each takes fields whose keys are known to be its own, and
// throws InputError.

#include "recipe/recipe.h"

namespace burnish {

void read_awq_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_smoothquant_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_log_equalization_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_spinquant_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_quip_modifier(const Json& fields, Recipe& recipe, Log& log);

}  // namespace burnish
