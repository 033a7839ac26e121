#pragma once

// Writes a recipe that was built from flags as YAML, to be saved beside the output.

#include "model/layer_index.h"
#include "recipe/recipe.h"

namespace burnish {

/// A short list of selectors for the modules that flags always leave dense, such as the head.
std::vector<std::string> spared_selectors(const LayerIndex& layer_index, bool with_embeddings);

/// Each returns one recipe stage that is equivalent to `flags`. `spared` is added to its `ignore`.
std::string to_yaml(const Recipe& flags, const std::vector<std::string>& spared);
std::string to_yaml(const Pruning& flags, const std::vector<std::string>& spared);
std::string to_yaml(const SparseStorage& flags);
/// The stage for the schemes that --fit chose. All groups must have one algorithm.
std::string fit_to_yaml(const Quantization& chosen);

}  // namespace burnish
