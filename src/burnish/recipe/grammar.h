#pragma once

#include "recipe/recipe.h"

namespace burnish {

inline constexpr int64_t kMaxRecipeBytes = 1 << 20;

/// Reads a YAML or JSON file, the front matter of a Markdown file, or the text itself. Throws
/// InputError, with the line, for anything that would not take effect.
Recipe read_recipe(const std::string& path_or_text, Log& log);

/// `source` names the text in messages.
Recipe parse_recipe(const std::string& text, const std::string& source, Log& log);

}  // namespace burnish
