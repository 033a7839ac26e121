#pragma once

#include "pipeline/planning/quantization_plan.h"
#include "recipe/matcher.h"

namespace burnish {

/// Adds a rotation to the plan's edits, with its transforms and the matrices to store. The matrices
/// are equal in every run. Throws InputError if the rotation does not suit the model or earlier
/// edits.
void plan_rotation(const Rotating& rotating, const Model& model, Matcher& matcher,
                   QuantizationPlan& plan);

/// Makes the embedding and the head in `layer_index` read as the plan's edits leave them, and sets
/// the plan's `final_gain`.
void edit_embedding_and_head(const Model& model, LayerIndex& layer_index, QuantizationPlan& plan);

}  // namespace burnish
