#pragma once

#include <map>
#include <optional>

#include "base/json.h"

namespace burnish {

/// The top-level values of an old recipe, which `eval(...)` may use anywhere in it. An expression
/// is arithmetic alone: numbers, variables, + - * / and parentheses.
class Variables {
 public:
  explicit Variables(Json document) : document_(std::move(document)) {}

  /// Replaces each `eval(...)` in `value` with its result. Throws InputError.
  Json substitute(const Json& value);

  [[nodiscard]] bool is_used(const std::string& name) const { return values_.contains(name); }

 private:
  class Expression;

  Json evaluate(const Json& value, int depth);
  Json look_up(const std::string& name, const Json& user, int depth);

  Json document_;
  std::map<std::string, Json> values_;
};

}  // namespace burnish
