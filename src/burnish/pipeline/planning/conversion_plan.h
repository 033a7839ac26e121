#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// Returns the dialect that `--to` names, in any letter case, or null for "dense". Throws
/// InputError.
const Dialect* find_conversion_target(const std::string& name);
std::vector<std::string> conversion_targets();

/// Plans one quantized weight with unchanged codes and scales in `dialect`. Throws InputError if
/// something would be lost.
Plan::Layer adopt_layer(const StoredWeight& weight, const Dialect& dialect);

/// Keeps each layer's codes and scales, in `dialect`, or decodes them if that is null. Throws
/// InputError with the reason if something would be lost. `adjust` may give a layer another format.
Plan plan_conversion(const Source& source, const Dialect* dialect, RuntimeChoice runtime, Log& log,
                     const std::function<void(QuantizedLayer& layer)>& adjust = nullptr);

}  // namespace burnish
