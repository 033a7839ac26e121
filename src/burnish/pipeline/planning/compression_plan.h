#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// Resolves a recipe against one source, from its headers alone. The source must have a family if
/// the recipe needs one. Throws InputError if the two do not suit. Each choice that is made for the
/// user goes to `log`.
Plan plan_compression(Recipe recipe, const Source& source, Log& log);

}  // namespace burnish
