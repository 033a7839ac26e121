#pragma once

// Readers for the modifiers that smooth or rotate. The keys of `fields` have already been checked.
// Each reader throws InputError.

#include "recipe/recipe.h"

namespace burnish {

void read_awq_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_smoothquant_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_log_equalization_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_spinquant_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_quip_modifier(const Json& fields, Recipe& recipe, Log& log);

}  // namespace burnish
