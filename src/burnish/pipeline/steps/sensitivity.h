#pragma once

#include "pipeline/calibration/backward_pass.h"
#include "pipeline/planning/fit.h"

namespace burnish {

/// About how much KL divergence each scheme would add in each of a fit's units, up to one factor.
/// It takes the first of the calibration rows through the model and back, and needs a shelf.
/// `fellow` may be null, or else listens to that walk too.
Fit::Losses measure_losses(Job& job, const Model& model, const Fit& fit,
                           std::span<const Sample> rows, uint64_t seed,
                           BackwardPass::Listener* fellow);

/// Beside those of the walk.
double weighing_cost(const Model& model);
int64_t weighing_memory(const Model& model);

}  // namespace burnish
