#pragma once

#include "pipeline/calibration/backward_pass.h"
#include "pipeline/planning/fit.h"

namespace burnish {

/// Estimates, up to a common factor, the KL divergence that each scheme adds in each unit of `fit`.
/// It runs a BackwardPass on the samples, so the job needs an activation cache. The `listeners`
/// share that pass.
Fit::Losses measure_losses(Job& job, const Model& model, const Fit& fit,
                           std::span<const Sample> samples, uint64_t seed,
                           std::vector<BackwardPass::Listener*> listeners);

/// The cost and memory of `measure_losses`, besides those of the BackwardPass.
double sensitivity_cost(const Model& model);
int64_t sensitivity_memory(const Model& model);

}  // namespace burnish
