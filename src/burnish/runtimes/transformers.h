#pragma once

#include "runtimes/runtime_view.h"

namespace burnish {

/// What keeps transformers from loading a checkpoint as it is meant.
std::vector<Limit> transformers_limits(const RuntimeView& view);

}  // namespace burnish
