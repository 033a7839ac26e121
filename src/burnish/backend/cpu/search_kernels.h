#pragma once

#include "backend/backend.h"

namespace burnish::cpu {

/// Does Backend::search_scales for one row, on one thread.
using SearchRow = void (*)(const ScaleSearch& search, int64_t row, const QuantParams& out);

/// Returns the kernel for the best instruction set that this CPU has.
SearchRow search_kernel();

}  // namespace burnish::cpu
