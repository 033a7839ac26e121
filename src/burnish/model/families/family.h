#pragma once

#include <string_view>

#include "base/error.h"
#include "model/model.h"

namespace burnish {

/// A `config.json`, and a way to tell apart the spellings of its checkpoints.
struct Config : Json {
  /// Returns whether the name of some tensor contains `part`.
  std::function<bool(std::string_view part)> has_tensor = [](std::string_view) { return false; };
  /// If it is not empty, the model has one block, and this is its prefix. See mtp.h.
  std::string only_block;

  /// Returns a section, such as "vision_config".
  [[nodiscard]] Config part(const char* key) const {
    return {(*this)[key].or_else(Json::object({})), has_tensor};
  }
  /// Returns the config with a key set, and without some keys.
  [[nodiscard]] Config setting(const std::string& key, const Json& value) const {
    return {with(key, value), has_tensor, only_block};
  }
  [[nodiscard]] Config dropping(std::initializer_list<const char*> keys) const;
  /// Returns the first of `spellings` that a tensor's name has after `prefix`, or else the last.
  [[nodiscard]] std::string spelling(const std::string& prefix,
                                     std::initializer_list<const char*> spellings) const;
  /// Returns the config with `defaults` for the keys that it lacks.
  [[nodiscard]] Config defaulting(const Json::Members& defaults) const;
  /// For each pair of an alias and a key, copies the alias's value to the key, as a class's
  /// `attribute_map` does in transformers.
  [[nodiscard]] Config aliasing(
      std::initializer_list<std::pair<const char*, const char*>> aliases) const;
};

/// Thrown for a valid config with an option that its family cannot run. The model is then treated
/// as one that has no family.
struct Unsupported : InputError {
  using InputError::InputError;
};

/// An architecture: a function from `config.json` to a description. Only a family knows module
/// names. A key that a config leaves out gets the default of transformers' class for it.
struct Family {
  std::vector<std::string_view> model_types;
  /// The prefix of its class names in transformers. It is empty if `describe` names the classes.
  std::string_view class_prefix;
  DecoderSpec (*describe)(const Config& config);
  /// A class that predicts the next token, although its name does not say so. May be empty.
  std::string_view plain_class;
  /// The keys and RoPE types that `describe` honours, among those that runtime_options.h refuses.
  std::vector<std::string_view> own_options;
};

/// Lists the families in alphabetical order.
std::vector<Family> all_families();
std::optional<Family> find_family(const std::string& model_type);

Config config_of(const Checkpoint& checkpoint);

/// Describes a model by its `model_type`. Throws Unsupported if no family can run it, and
/// InputError if the config is invalid.
DecoderSpec describe_model(const Config& config);
DecoderSpec describe_model(const Checkpoint& checkpoint);
/// Like `describe_model`, but returns nothing if no family can run the model.
std::optional<DecoderSpec> describe_if_supported(const Checkpoint& checkpoint);

/// Checks the checkpoint against the model that its config describes, and returns that model.
Model as_model(Checkpoint checkpoint);

}  // namespace burnish
