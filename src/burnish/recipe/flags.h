#pragma once

#include "burnish/compress.h"
#include "recipe/recipe.h"

namespace burnish {

/// The recipe that `options` names, or the one that its flags stand for. Throws InputError.
Recipe recipe_of(const CompressOptions& options, Log& log);

/// The text of a recipe that means what `flags` do on a model whose `spared` modules stay dense.
std::string spell_out(const Recipe& flags, const std::vector<std::string>& spared);

}  // namespace burnish
