#pragma once

#include <map>

#include "nn/model.h"
#include "recipe/recipe.h"

namespace burnish {

/// A recipe resolved against one model: what becomes of each of its tensors. It drives both the
/// work and the saved config, so the two cannot disagree.
struct Plan {
  const Algorithm* algorithm = nullptr;
  Encoding encoding;
  std::map<std::string, QuantizedLayer> layers;  // Those to quantize, by module name.
  std::vector<std::string> dense_modules;        // The other linear layers.
  std::vector<TensorInfo> copied;                // Source tensors that are written unchanged.
  std::vector<TensorInfo> output;                // Those, then the quantized layers' tensors.
};

/// Throws InputError if the recipe does not suit the model. Each choice that it makes for the user
/// goes to `log`.
Plan make_plan(const Recipe& recipe, const Model& model, Log& log);

}  // namespace burnish
