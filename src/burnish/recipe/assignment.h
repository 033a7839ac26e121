#pragma once

#include "recipe/matcher.h"
#include "recipe/recipe.h"

namespace burnish {

/// Layers that a runtime fuses, and what is done to them.
struct Assigned {
  std::vector<const LinearLayer*> layers;
  LayerQuantization treatment;
};

/// The sets that a recipe quantizes, in the survey's order. A group size that the recipe leaves
/// open is settled in it. Throws InputError if a target matches nothing, a scheme does not fit its
/// layers, or fused layers would differ.
std::vector<Assigned> assign_layers(Recipe& recipe, const LayerIndex& layer_index, Matcher& matcher,
                                    Log& log);

}  // namespace burnish
