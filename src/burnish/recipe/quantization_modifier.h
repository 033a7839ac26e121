#pragma once

// The modifiers that give layers a scheme. Each takes fields whose keys are known to be its own,
// and throws InputError.

#include "recipe/recipe.h"

namespace burnish {

/// Those that all such modifiers have.
std::vector<std::string> quantization_keys();
/// Whether the fields quantize anything themselves.
bool has_scheme(const Json& fields);

void read_quantization_modifier(const Json& fields, Recipe& recipe, Log& log);
/// The same with another algorithm than rounding to nearest.
void read_quantization_by(const Algorithm& algorithm, const Json& fields, Recipe& recipe, Log& log);

}  // namespace burnish
