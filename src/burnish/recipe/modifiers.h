#pragma once

// The modifiers that a recipe may name. Every function that reads one throws InputError.

#include "recipe/recipe.h"

namespace burnish {

struct Modifier {
  using Keys = std::vector<std::string>;

  std::string name;
  Keys keys;  // The keys that it accepts, besides those that all modifiers accept.
  /// `read` is for a one-shot stage, and `train` for a training stage. Each is null if the modifier
  /// cannot run there. The keys of `fields` have already been checked.
  std::function<void(const Json& fields, Recipe& recipe, Log& log)> read;
  void (*train)(const Json& fields, Training& training, Log& log) = nullptr;
};

Modifier::Keys joined_keys(Modifier::Keys keys, const Modifier::Keys& more);

/// These three add the modifiers that quantize, that smooth or rotate, and that prune, train or
/// store sparse.
void add_quantization_modifiers(std::vector<Modifier>& modifiers);
void add_edit_modifiers(std::vector<Modifier>& modifiers);
void add_sparsity_modifiers(std::vector<Modifier>& modifiers);

/// Adds a modifier to the recipe. If `trains` is set, the recipe's last step must be a `Training`.
void read_modifier(const std::string& name, const Json& fields, bool trains, Recipe& recipe,
                   Log& log);

/// The keys that an algorithm's modifier accepts.
Modifier::Keys quantization_keys(const Algorithm& algorithm);
void read_quantization_modifier(const Algorithm& algorithm, const Json& fields, Recipe& recipe,
                                Log& log);

/// Reads one of llm-compressor's observers, for values of the given scheme. `name` and `arguments`
/// may be null.
Observer read_observer(const Json& name, const Json& arguments, const Scheme& scheme,
                       Operand operand, Log& log);

std::vector<std::string> sparse_format_names();
/// Adds storage in the format that `name` gives, unless that is "dense".
void add_storage(const Json& name, SparseStorage storage, Recipe& recipe);

}  // namespace burnish
