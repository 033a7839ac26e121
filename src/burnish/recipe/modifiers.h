#pragma once

#include "recipe/recipe.h"

namespace burnish {

/// Whether a modifier, as given, makes sense only in training.
bool only_trains(const std::string& name, const Json& fields);

/// Adds modifiers to a recipe, in order. All methods throw InputError.
class ModifierReader {
 public:
  ModifierReader(Recipe& recipe, Log& log) : recipe_(recipe), log_(log) {}

  void begin_stage(const std::string& place, bool trains);
  void read(const std::string& name, const Json& fields);
  /// Refuses a recipe that would change nothing.
  void finish() const;

 private:
  void read_hints(const Json& fields);

  Recipe& recipe_;
  Log& log_;
  bool trains_ = false;
};

}  // namespace burnish
