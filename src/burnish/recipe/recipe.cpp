#include "recipe/recipe.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"

namespace burnish {
namespace {

Recipe::Group make_group(std::string scheme, const std::string& targets) {
  const Encoding encoding = find_preset(scheme);
  for (char& letter : scheme) letter = static_cast<char>(std::toupper(letter));
  return {scheme, encoding, Selector(targets)};
}

}  // namespace

Recipe Recipe::from_options(const CompressOptions& options) {
  const char* default_method = options.dataset.empty() ? "rtn" : "gptq";
  Recipe recipe{
      .groups = {make_group(options.scheme, kLinearClass)},
      .group_size_is_fixed = options.group_size.has_value(),
      .algorithm = &find_algorithm(options.method.empty() ? default_method : options.method),
      .ignore = {options.ignore.begin(), options.ignore.end()}};
  for (const std::string& entry : options.layer_schemes) {
    const size_t equals = entry.rfind('=');
    if (equals == std::string::npos) {
      throw InputError(
          "--layer-scheme is \"{}\"; expected a selector and a scheme, as in "
          "\"re:.*down_proj=FP8_DYNAMIC\".",
          entry);
    }
    recipe.groups.push_back(make_group(entry.substr(equals + 1), entry.substr(0, equals)));
  }
  if (!options.group_size) return recipe;

  // In a mix, it is for those schemes that leave the size open.
  const bool any_open =
      std::any_of(recipe.groups.begin(), recipe.groups.end(),
                  [](const Group& group) { return group.encoding.weights.has_free_group_size(); });
  for (Group& group : recipe.groups) {
    Scheme& weights = group.encoding.weights;
    if (weights.has_free_group_size() || !any_open) {
      weights = weights.with_group_size(*options.group_size, "--group-size");
    }
  }
  return recipe;
}

bool Recipe::calibrates() const {
  return algorithm->needs_data || std::any_of(groups.begin(), groups.end(), [](const Group& group) {
           return group.encoding.has_input_scale();
         });
}

}  // namespace burnish
