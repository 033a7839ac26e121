#pragma once

#include <string>
#include <vector>

namespace burnish {

/// For each list of module names, returns a few entries for `targets` or `ignore` that match its
/// names and no name of another list. Runtimes move a model to another prefix as they load it, so
/// each entry fixes as little of the prefix as it can. A name that is in two lists belongs to the
/// first. `#` in a name stands for any index.
///
/// When vLLM renames tensors, it also rewrites the dotted parts of each regex. This helps only if
/// the lists lack vLLM's own names. With `has_vllm_names`, dots are written as `[.]` to prevent the
/// rewriting.
std::vector<std::vector<std::string>> selectors_for(
    const std::vector<std::vector<std::string>>& lists, bool has_vllm_names);

}  // namespace burnish
