#include "recipe/recipe.h"

#include <cctype>

#include "base/error.h"

namespace burnish {

Recipe Recipe::from_options(const CompressOptions& options) {
  const char* default_method = options.dataset.empty() ? "rtn" : "gptq";
  Recipe recipe{
      .scheme_name = options.scheme,
      .scheme = Scheme::preset(options.scheme),
      .group_size_is_fixed = options.group_size.has_value(),
      .algorithm = &find_algorithm(options.method.empty() ? default_method : options.method),
      .ignore = {options.ignore.begin(), options.ignore.end()}};
  for (char& letter : recipe.scheme_name) letter = static_cast<char>(std::toupper(letter));

  const int64_t group_size = options.group_size.value_or(recipe.scheme.group_size);
  if (group_size == -1) {
    recipe.scheme = {.grid = recipe.scheme.grid, .strategy = Strategy::kChannel};
  } else if (group_size > 0) {
    recipe.scheme.group_size = group_size;
  } else {
    throw InputError("--group-size is {}; expected a number of columns, or -1 for whole rows.",
                     group_size);
  }
  return recipe;
}

}  // namespace burnish
