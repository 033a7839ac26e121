#pragma once

#include "recipe/recipe.h"

namespace burnish {

/// Adds modifiers to a recipe, in order. All methods throw InputError.
class ModifierReader {
 public:
  ModifierReader(Recipe& recipe, Log& log) : recipe_(recipe), log_(log) {}

  void read(const std::string& name, const Json& fields);
  /// Notes something that is valid, but that this version cannot run.
  void postpone(const std::string& location, const std::string& what);
  /// Refuses those, now that the rest has been checked.
  void finish() const;

 private:
  void read_hints(const Json& fields);

  Recipe& recipe_;
  Log& log_;
  std::vector<std::string> postponed_;
};

}  // namespace burnish
