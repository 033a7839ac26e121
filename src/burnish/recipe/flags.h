#pragma once

#include "burnish/compress.h"
#include "recipe/recipe.h"

namespace burnish {

/// Reads the recipe that `options` names, or builds one from its flags. Throws InputError.
Recipe recipe_of(const CompressOptions& options, Log& log);

/// For --fit: the recipe that gives every layer the preset `scheme`.
Recipe uniform_recipe(CompressOptions options, const std::string& scheme);

/// The values that --method and --prune accept.
std::vector<std::string> method_names();
std::vector<std::string> pruner_names();

/// The sparsity flags that were given, by name. Unlike other flags, they may accompany a recipe.
Json sparsity_flags(const CompressOptions& options);

}  // namespace burnish
