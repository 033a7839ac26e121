#pragma once

#include "jobs/backward_walk.h"
#include "recipe/fit.h"

namespace burnish {

/// About how much KL divergence each scheme would add in each of a fit's units, up to one factor.
/// It takes the first of the calibration rows through the model and back, and needs a shelf.
Fit::Losses measure_losses(Job& job, const Model& model, const Fit& fit,
                           std::span<const TokenRow> rows, uint64_t seed);

double measuring_cost(const Model& model, const std::vector<int64_t>& lengths, int ranks);
memory::Footprint measuring_memory(WorkSizes sizes, const Model& model,
                                   const std::vector<int64_t>& lengths, int ranks);

}  // namespace burnish
