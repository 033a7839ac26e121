#pragma once

#include <string>
#include <vector>

namespace burnish {

/// Runtimes move the language model of a composite checkpoint to another prefix as they load it, so
/// a config must not name its layers in full. For each of some disjoint lists of names, this gives
/// selectors that take those layers under any prefix, and none of another list.
std::vector<std::vector<std::string>> under_any_prefix(
    const std::vector<std::vector<std::string>>& lists);

}  // namespace burnish
