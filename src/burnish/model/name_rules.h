#pragma once

#include "model/layer_index.h"

namespace burnish {

/// Surveys a checkpoint of an architecture that no family describes, by the facts about that
/// architecture and by the conventions that transformers' models follow in naming their modules.
/// What it guessed goes to `log`.
LayerIndex guess_layers(const Source& source, Log& log);

/// The names that modules of a role usually have.
Selector usual_pattern(Role role);

/// Warns if much of a model is in tensors that look like weights, but that no rule makes layers of.
void warn_of_unknown_weights(const Source& source, const LayerIndex& layer_index, Log& log);

/// Adds the matrices that a model has beside what its family runs: towers and draft layers.
void spare_unused(const Source& source, LayerIndex& layer_index, Log& log);

}  // namespace burnish
