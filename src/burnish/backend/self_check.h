#pragma once

#include "backend/backend.h"

namespace burnish {

/// Runs each of a back end's kernels on a small, ragged problem beside the reference. Returns the
/// name of the first that disagrees.
std::optional<std::string> find_disagreement(Backend& backend);

}  // namespace burnish
