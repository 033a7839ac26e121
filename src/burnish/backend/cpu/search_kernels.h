#pragma once

#include "backend/backend.h"

namespace burnish::cpu {

/// Backend::search_scales for one row, on one thread.
using SearchRow = void (*)(const ScaleSearch& search, int64_t row, const QuantParams& out);

/// The version for the best instruction set that this processor has.
SearchRow search_kernel();

}  // namespace burnish::cpu
