#pragma once

#include "algorithms/stats/observer.h"
#include "base/log.h"
#include "quant/schemes/scheme.h"

namespace burnish {

/// Reads one of llm-compressor's observers, for values of the given scheme. `name` and `arguments`
/// may be null. Throws InputError.
Observer read_observer(const Json& name, const Json& arguments, const Scheme& scheme,
                       Operand operand, Log& log);

}  // namespace burnish
