#pragma once

#include <string>
#include <vector>

namespace burnish {

/// For each of some lists of module names, returns a few entries for `targets` or `ignore` that
/// match its names and none of another list's. Runtimes move a model to another prefix as they load
/// it, so each entry leaves as much of the prefix open as it can. A name that is in two lists
/// belongs to the first. `#` in a name stands for any index.
///
/// vLLM rewrites the dotted parts of a pattern as it renames tensors, which helps only where its
/// own names are not in the lists. With `has_vllm_names`, the dots are written so that it does not.
std::vector<std::vector<std::string>> selectors_for(
    const std::vector<std::vector<std::string>>& lists, bool has_vllm_names);

}  // namespace burnish
