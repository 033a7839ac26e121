#pragma once

// The names that one module has in a checkpoint and in the runtimes that load it.

#include <cstdint>
#include <string>
#include <vector>

namespace burnish {

/// A tensor's module, if the tensor is its weight.
std::string without_weight(const std::string& name);

/// The two prefixes that transformers has given the language model of a model with towers, in its
/// current releases and in older ones. The name of any other model is returned as it is.
std::string loaded_name(std::string name, bool composite);
std::string older_name(std::string name, bool composite);
/// What all of a module's spellings have in common.
std::string without_prefixes(const std::string& name);

/// "layers.3.mlp" is the pattern "layers.#.mlp" with the index 3.
struct IndexedName {
  static constexpr int64_t kAny = -1;  // The index of a name that has `#` in it already.

  std::string pattern;
  std::vector<int64_t> indices;
};

IndexedName split_indices(std::string_view name);

}  // namespace burnish
