#pragma once

// Converts between the names that a module has in a checkpoint and in the runtimes that load it.

#include <cstdint>
#include <string>
#include <vector>

namespace burnish {

/// Removes a trailing ".weight" from a tensor's name, which gives the name of its module.
std::string without_weight(const std::string& name);

/// These two return a module's name with the prefixes that transformers gives a multimodal
/// (`composite`) model, in current releases and in older ones. For any other model, they return the
/// name unchanged.
std::string loaded_name(std::string name, bool composite);
std::string older_name(std::string name, bool composite);
/// Removes the prefixes in which a module's names differ, such as "model." and "language_model.".
std::string without_prefixes(const std::string& name);

/// A module name with its numbers split off: "layers.3.mlp" has the pattern "layers.#.mlp" and the
/// index 3.
struct IndexedName {
  static constexpr int64_t kAny = -1;  // This index stands for a `#` that was in the name already.

  std::string pattern;
  std::vector<int64_t> indices;
};

IndexedName split_indices(std::string_view name);

}  // namespace burnish
