#pragma once

#include "base/log.h"
#include "training/sparsity/sparsifier.h"

namespace burnish {

/// Reads the groups of a `sparsity:` block in Cerebras' older or newer syntax, and logs each group.
/// `seed` and `init_method` are the defaults for every group. Throws InputError.
std::vector<MaskGroup> read_mask_groups(const Json& block,
                                        const std::vector<sparse::Parameter>& parameters,
                                        const sparse::Extensions& extensions, uint64_t seed,
                                        Log& log, const char* init_method = "random");

}  // namespace burnish
