#include "recipe/recipe.h"

#include <algorithm>

#include "base/error.h"

namespace burnish {

void Recipe::add_step(Step step, Log& log) {
  Edits before;
  for (Edit& edit : std::exchange(edits, {})) {
    const auto* smoothing = std::get_if<Smoothing>(&edit);
    const bool waits = smoothing != nullptr && smoothing->smoother->simulates_quantization;
    if (waits)
      log.warn("{} prepares for quantization, and so runs after all pruning and training.",
               smoothing->place);
    (waits ? edits : before).push_back(std::move(edit));
  }
  if (!before.empty()) steps.emplace_back(std::move(before));
  steps.push_back(std::move(step));
}

void Recipe::require_lasting_zeros() const {
  bool pruned = false;
  const auto check = [&](const Edits& later) {
    for (const Edit& edit : later) {
      if (!pruned || !std::holds_alternative<Rotating>(edit)) continue;
      throw InputError(
          "{} would fill in the zeros that pruning leaves before it. Move it "
          "before the pruning modifier.",
          std::get<Rotating>(edit).place);
    }
  };
  for (const Step& step : steps) {
    if (const auto* own = std::get_if<Edits>(&step)) check(*own);
    const auto* training = std::get_if<Training>(&step);
    pruned = pruned || std::holds_alternative<Pruning>(step) ||
             (training != nullptr && !training->maskings.empty());
  }
  check(edits);
}

bool Recipe::trains() const {
  return std::ranges::any_of(
      steps, [](const Step& step) { return std::holds_alternative<Training>(step); });
}

bool Recipe::needs_family() const {
  const auto runs_model = [](const Step& step) {
    const auto* pruning = std::get_if<Pruning>(&step);
    return pruning == nullptr || pruning->pruner->needs_data();
  };
  const auto needs_data = [](const Quantization::Group& group) {
    return group.settings && group.settings->needs_data();
  };
  return fit || !edits.empty() || std::ranges::any_of(steps, runs_model) ||
         std::ranges::any_of(quantizations, [&](const Quantization& each) {
           return each.sweep || each.attention || std::ranges::any_of(each.groups, needs_data);
         });
}

}  // namespace burnish
