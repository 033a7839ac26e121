#pragma once

#include "pipeline/planning/plan.h"
#include "recipe/matcher.h"

namespace burnish {

/// Adds a rotation to a plan's edits, with its transforms and the matrices to store. They are the
/// same in every run. Throws InputError if it does not suit the model or the edits before it.
void plan_rotation(const Rotating& rotating, const Model& model, Matcher& matcher, Plan& plan);

/// Makes the embedding and the head in `survey` read as the plan's edits leave them, and sets the
/// plan's `final_gain`.
void edit_ends(const Model& model, LayerIndex& layer_index, Plan& plan);

}  // namespace burnish
