#pragma once

#include "model/memory.h"
#include "pipeline/job.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Prunes and writes the layers of a plan that prunes: with data, a block at a time, and otherwise
/// a layer at a time. As in llm-compressor, a block's statistics come from its weights as they
/// were, and its inputs through the blocks pruned so far.
void prune_layers(Job& job, const Source& source, const Plan& plan,
                  std::span<const Sample> calibration, const TensorSink& sink);

/// What that costs, and the most bytes that it holds, given the calibration rows' lengths.
double pruning_cost(const Source& source, const Plan::Prune& plan,
                    const std::vector<int64_t>& lengths);
memory::MemoryEstimate pruning_memory(WorkSizes sizes, const Source& source,
                                      const Plan::Prune& plan, const std::vector<int64_t>& lengths);

}  // namespace burnish
