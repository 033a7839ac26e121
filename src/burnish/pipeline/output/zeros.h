#pragma once

#include <set>

#include "execution/context.h"
#include "model/layer_index.h"
#include "quant/schemes/sparsity.h"

namespace burnish {

/// Returns the fraction of zeros in the `pruned` modules of `after`. Throws std::logic_error if a
/// module lacks its N:M structure, or has a value where `before` has a zero. Modules in `free` are
/// exempt from the second check.
double check_zeros(Context& context, const Source& before, const Source& after,
                   const std::map<std::string, Structure>& pruned,
                   const std::set<std::string>& free = {});

}  // namespace burnish
