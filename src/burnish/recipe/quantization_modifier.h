#pragma once

// Readers for the modifiers that give layers a scheme. The keys of `fields` have already been
// checked. Each reader throws InputError.

#include "recipe/recipe.h"

namespace burnish {

/// The keys that an algorithm's modifier accepts.
std::vector<std::string> quantization_keys(const Algorithm& algorithm);
/// Whether the fields quantize anything themselves.
bool has_scheme(const Json& fields);

void read_quantization_modifier(const Algorithm& algorithm, const Json& fields, Recipe& recipe,
                                Log& log);
void read_auto_round_modifier(const Json& fields, Recipe& recipe, Log& log);

/// Gives each group that names no `format` the one that vLLM's kernels take. A recipe with bitmask
/// storage is left alone: a bitmask needs a byte for each code, and vLLM reads no bitmask.
void use_vllm_formats(Recipe& recipe);

}  // namespace burnish
