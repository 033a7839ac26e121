#pragma once

#include "model/layer_index.h"

namespace burnish {

/// Lists the layers of a checkpoint that no family describes. It uses the recorded facts about the
/// architecture, and transformers' conventions for module names. Its guesses go to `log`.
LayerIndex guess_layers(const Source& source, Log& log);

/// Returns a selector for the names that modules of a role usually have.
Selector usual_pattern(Role role);

/// Warns if much of a model is in tensors that look like weights, but that no rule makes layers of.
void warn_of_unknown_weights(const Source& source, const LayerIndex& layer_index, Log& log);

/// Adds the matrices that a model has but its family does not run, such as towers and MTP layers.
void add_unused_layers(const Source& source, LayerIndex& layer_index, Log& log);

}  // namespace burnish
