#pragma once

#include "base/json.h"

namespace burnish {

/// The top-level values of an old recipe, by name, which `eval(...)` may use anywhere in it.
using Variables = std::map<std::string, Json>;

/// Replaces each `eval(...)` in `document` with its result, and adds the variables that it uses to
/// `used`. An expression is arithmetic alone: numbers, variables, + - * / and parentheses. Throws
/// InputError.
Json substitute_variables(const Json& document, Variables& used);

}  // namespace burnish
