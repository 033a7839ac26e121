#pragma once

#include "runtimes/runtime_view.h"

namespace burnish {

/// Returns everything that keeps transformers from loading a checkpoint correctly.
std::vector<Limit> transformers_limits(const RuntimeView& view);

}  // namespace burnish
