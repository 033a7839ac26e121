#pragma once

#include "pipeline/planning/plan.h"
#include "recipe/matcher.h"

namespace burnish {

/// Finds the folds of each block. `plan` has its sets, and the edits that come before this one.
/// Throws InputError for a mapping that would change the model's function, or if there is no fold.
Plan::Smooth plan_smoothing(const Smoothing& smoothing, const Plan& plan, const DecoderSpec& spec,
                            Matcher& matcher, Log& log);

/// The folds that help the layers which an algorithm aims. Nothing if there are none.
std::optional<Plan::Smooth> plan_equalizing(const Plan& plan, const DecoderSpec& spec);

}  // namespace burnish
