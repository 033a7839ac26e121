#pragma once

#include "backend/backend.h"

namespace burnish {

/// Compares each of a back end's kernels with the reference on a small problem with odd sizes.
/// Returns the name of the first kernel that disagrees.
std::optional<std::string> find_disagreement(Backend& backend);

}  // namespace burnish
