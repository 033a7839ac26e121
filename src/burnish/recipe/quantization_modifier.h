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
void read_gptq_modifier(const Json& fields, Recipe& recipe, Log& log);
void read_autoround_modifier(const Json& fields, Recipe& recipe, Log& log);

}  // namespace burnish
