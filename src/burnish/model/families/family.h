#pragma once

#include <string_view>

#include "base/error.h"
#include "model/model.h"

namespace burnish {

/// A `config.json`, and a way to tell apart the spellings of its checkpoints.
struct Config : Json {
  /// Whether the name of some tensor contains `part`.
  std::function<bool(std::string_view part)> has_tensor = [](std::string_view) { return false; };

  /// A section, such as "vision_config".
  [[nodiscard]] Config part(const char* key) const {
    return {(*this)[key].or_else(Json::object({})), has_tensor};
  }
  /// With these in place of the keys that it lacks.
  [[nodiscard]] Config defaulting(const Json::Members& defaults) const;
  /// With the value of each alias that it has under the key that follows the alias, as a class's
  /// `attribute_map` does in transformers.
  [[nodiscard]] Config aliasing(
      std::initializer_list<std::pair<const char*, const char*>> aliases) const;
};

/// A sound config with an option that its family cannot run. The model is then like any other that
/// has no family.
struct Unsupported : InputError {
  using InputError::InputError;
};

/// An architecture: a function from `config.json` to a description. Only a family knows module
/// names. A key that a config leaves out gets the default of transformers' class for it.
struct Family {
  std::vector<std::string_view> model_types;
  std::string_view class_prefix;  // Of its classes in transformers. Empty if `describe` names them.
  DecoderSpec (*describe)(const Config& config);
  /// A class that predicts the next token, although its name does not say so. May be empty.
  std::string_view plain_class;
};

/// In the order of their names.
std::vector<Family> all_families();
std::optional<Family> find_family(const std::string& model_type);

/// By the config's `model_type`. Throws Unsupported if no family can run it, and InputError if it
/// is unsound.
DecoderSpec describe_model(const Config& config);
DecoderSpec describe_model(const Checkpoint& checkpoint);

/// The checkpoint as the model that its config describes.
Model as_model(Checkpoint checkpoint);

}  // namespace burnish
