#pragma once

#include "jobs/job.h"
#include "recipe/plan.h"

namespace burnish {

/// Writes the quantized layers of a plan that needs no data, a slab of rows at a time. Returns
/// their distance from the originals, which is not measured if the plan keeps the source's codes.
Difference stream_layers(Job& job, const StoredWeights& source, const Plan& plan,
                         const TensorSink& sink);

double streaming_cost(const Plan& plan);

/// Reports one layer's error. Throws InputError if it overflowed.
void report_layer(Log& log, const StoredWeights& source, const Plan::Layer& layer,
                  const Difference& error);

}  // namespace burnish
