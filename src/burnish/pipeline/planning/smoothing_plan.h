#pragma once

#include "pipeline/planning/quantization_plan.h"
#include "recipe/matcher.h"

namespace burnish {

/// Finds the folds of each block: the places where a per-channel factor can move from a norm or
/// layer into the layers that read it. `plan` has its sets, and the edits that come before this
/// one. Throws InputError for a mapping that would change the model's function, or if there is no
/// fold.
SmoothingEdit plan_smoothing(const Smoothing& smoothing, const QuantizationPlan& plan,
                             const DecoderSpec& spec, Matcher& matcher, Log& log);

/// Plans the equalizing that `refine` and `distill` add. Returns nothing if no layer would gain.
std::optional<SmoothingEdit> plan_equalizing(const QuantizationPlan& plan, const DecoderSpec& spec);

}  // namespace burnish
