#pragma once

#include "recipe/survey.h"

namespace burnish {

/// Surveys a checkpoint of an architecture that no family describes, by the conventions that
/// transformers' models follow in naming their modules. What it guessed goes to `log`.
Survey guess_layers(const StoredWeights& weights, Log& log);

/// The names that modules of a role usually have.
Selector usual_pattern(Role role);

/// Adds the matrices that a model has beside what its family runs: towers and draft layers.
void spare_unused(const Model& model, Survey& survey, Log& log);

}  // namespace burnish
