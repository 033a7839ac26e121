#pragma once

#include "pipeline/job.h"
#include "pipeline/planning/plan.h"

namespace burnish {

/// Quantizes or repacks the plan's `streamed` sets, a few output channels at a time.
void stream_layers(Job& job, const StoredWeights& source, const Plan& plan, const TensorSink& sink);

/// The cost of `stream_layers`, and the peak memory of streaming and decoding the plan's layers.
double streaming_cost(const Plan& plan);
int64_t streaming_memory(const Plan& plan);

}  // namespace burnish
