#pragma once

#include "pipeline/job.h"
#include "pipeline/planning/expert_plan.h"

namespace burnish {

/// REAP's measure of each expert (arXiv 2510.13999): the mean, over the tokens that are routed to
/// it, of their weight times the norm of its output. It is 0 for one that gets none.
Saliencies measure_saliencies(Job& job, const Model& model, std::span<const Sample> rows);

}  // namespace burnish
