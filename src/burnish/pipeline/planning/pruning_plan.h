#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// These are like plan_compression. Their outputs are dense.
Plan plan_pruning(const Pruning& pruning, const Source& source, Log& log);
/// The zeros of the `pruned` modules stay, whatever the modifiers say.
Plan plan_training(const Training& training, const Source& source,
                   const std::map<std::string, Structure>& pruned, Log& log);

}  // namespace burnish
