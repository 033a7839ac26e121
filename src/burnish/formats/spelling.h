#pragma once

// The names that one module has in a checkpoint and in the runtimes that load it.

#include <string>
#include <vector>

namespace burnish {

/// A tensor's module, if the tensor is its weight.
std::string without_weight(const std::string& name);

/// What transformers calls a module once it is loaded, now and in older releases. A `composite`
/// model has towers beside its language model.
std::string loaded_name(std::string name, bool composite);
std::string older_name(std::string name, bool composite);
/// What all of a module's spellings have in common.
std::string without_prefixes(const std::string& name);

/// Runtimes move the language model of a composite checkpoint to another prefix as they load it, so
/// a config must not name its layers in full. For each of some disjoint lists of names, this gives
/// selectors that take those layers under any prefix, and none of another list.
std::vector<std::vector<std::string>> under_any_prefix(
    const std::vector<std::vector<std::string>>& lists);

}  // namespace burnish
