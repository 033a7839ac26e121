#pragma once

#include "recipe/plan.h"
#include "recipe/recipe.h"

namespace burnish {

/// Resolves a recipe against one source. Throws InputError if it does not suit. Each choice that is
/// made for the user goes to `log`.
Plan plan_compression(const Recipe& recipe, const Source& source, Log& log);

}  // namespace burnish
