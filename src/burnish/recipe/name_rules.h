#pragma once

#include "recipe/survey.h"

namespace burnish {

/// Surveys a checkpoint of an architecture that no family describes, by the conventions that
/// transformers' models follow in naming their modules. What it guessed goes to `log`.
Survey guess_layers(const StoredWeights& weights, Log& log);

}  // namespace burnish
