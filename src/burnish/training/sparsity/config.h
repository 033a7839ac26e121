#pragma once

#include "base/log.h"
#include "training/sparsity/sparsifier.h"

namespace burnish {

/// The groups of a `sparsity:` block in either of Cerebras' dialects, each with a line in `log`.
/// `seed` and `init_method` are for the groups that give none. Throws InputError.
std::vector<MaskGroup> read_mask_groups(const Json& block,
                                        const std::vector<sparse::Parameter>& parameters,
                                        const sparse::Extensions& extensions, uint64_t seed,
                                        Log& log, const char* init_method = "random");

}  // namespace burnish
