#pragma once

#include "recipe/matcher.h"
#include "recipe/recipe.h"

namespace burnish {

/// Layers that share an input and are quantized together, and their settings.
struct Assigned {
  std::vector<const LinearLayer*> layers;
  LayerQuantization settings;
};

/// The sets that a recipe quantizes, in the order of `layer_index`. If the recipe leaves the group
/// size open, this sets it. Throws InputError if a target matches nothing, a scheme does not fit
/// its layers, or fused layers would differ.
std::vector<Assigned> assign_layers(Recipe& recipe, const LayerIndex& layer_index, Matcher& matcher,
                                    Log& log);

}  // namespace burnish
