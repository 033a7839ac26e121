#pragma once

#include <string_view>

#include "nn/model.h"

namespace burnish {

/// An architecture: a function from `config.json` to a description. Only a family knows module
/// names. A key that a config leaves out gets the default of transformers' class for it.
struct Family {
  std::string_view model_type;
  std::string_view class_prefix;  // Of its classes in transformers.
  DecoderSpec (*describe)(const Json& config);
};

Family gpt2_family();
Family llama_family();
Family mistral_family();
Family qwen2_family();
Family qwen3_family();

/// By the config's `model_type`. Throws InputError, for an unknown one with those that are known.
DecoderSpec describe_model(const Json& config);

/// Whether a family describes it. A known type with another head, such as a classifier, has none.
bool has_family(const Json& config);
/// Their model types, for messages.
std::string known_families();

/// The checkpoint as the model that its config describes.
Model as_model(Checkpoint checkpoint);

}  // namespace burnish
