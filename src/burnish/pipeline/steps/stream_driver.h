#pragma once

#include "pipeline/job.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Writes the sets of a plan that are streamed, a slab of rows at a time.
void stream_layers(Job& job, const StoredWeights& source, const Plan& plan, const TensorSink& sink);

/// What that costs, and the most bytes that it holds beyond the usual slabs.
double streaming_cost(const Plan& plan);
int64_t streaming_memory(const Plan& plan);

}  // namespace burnish
