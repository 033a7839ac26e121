#include "recipe/recipe.h"

#include <algorithm>

namespace burnish {

bool Recipe::needs_family() const {
  const auto needs_data = [](const Quantization::Group& group) {
    return group.treatment && group.treatment->needs_data();
  };
  return !edits.empty() ||
         std::any_of(quantizations.begin(), quantizations.end(), [&](const Quantization& each) {
           return each.sweep || each.attention ||
                  std::any_of(each.groups.begin(), each.groups.end(), needs_data);
         });
}

}  // namespace burnish
