#pragma once

#include "pipeline/steps/step.h"
#include "training/trainer.h"

namespace burnish {

/// Returns what training needs, if the training samples have these lengths.
StepEstimate estimate_training(const TrainingRun& training_run, WorkSizes sizes,
                               const std::vector<int64_t>& lengths);

}  // namespace burnish
