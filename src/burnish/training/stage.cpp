#include "training/stage.h"

#include "algorithms/pruner.h"
#include "base/error.h"

namespace burnish {
namespace {

Tensor prune_further(const MaskProblem& problem, Structure structure) {
  Backend& backend = problem.backend;
  const Tensor& weight = problem.weight;
  const auto [most, group] = structure;
  const int removed = std::min(most, static_cast<int>(problem.sparsity * group + 1e-6));
  const Tensor largest =
      mask_of_largest(backend, weight, {problem.sparsity, {removed, group}}, /*by_rows=*/false);
  return ops::nonzero_mask(backend, ops::masked(backend, weight, largest));
}

}  // namespace

std::optional<double> TrainingStage::epochs() const {
  std::optional<double> last = distillation ? distillation->end : std::nullopt;
  for (const auto& entry : maskings) last = std::max(last, entry.first.end);
  return last;
}

std::vector<MaskGroup> TrainingStage::mask_groups(const std::vector<sparse::Parameter>& parameters,
                                                  int64_t epoch_steps, int64_t steps) const {
  const auto epoch = static_cast<double>(epoch_steps);
  const auto step_at = [&](double time) { return static_cast<int64_t>(std::ceil(time * epoch)); };
  std::vector<MaskGroup> groups;
  for (const auto& [masking, names] : maskings) {
    const int64_t first = step_at(masking.start);
    const int64_t last = !masking.ramp ? first : (masking.end ? step_at(*masking.end) : steps);
    if (std::max(first, last) > steps) {
      throw InputError(
          "{} prunes until step {}, at {} steps per epoch, but training ends at step {}. Raise "
          "--steps, or leave it out.",
          place, std::max(first, last), epoch_steps, steps);
    }
    const int64_t period = std::max<int64_t>(step_at(masking.period), 1);
    const MaskRule rule = [structure = masking.structure](const MaskProblem& problem) {
      return prune_further(problem, structure);
    };
    MaskGroup& group = groups.emplace_back(MaskGroup{
        .algorithm = {masking.ramp ? "magnitude" : "constant", rule}, .initialize = rule});
    group.updates = [=](int64_t step) {
      return step == last || (step >= first && step < last && (step - first) % period == 0);
    };
    if (masking.ramp) {
      group.sparsity = [=, ramp = masking.ramp](int64_t step, int64_t /*update*/) {
        return ramp(static_cast<double>(step) / epoch,
                    step == last
                        ? 1
                        : static_cast<double>(step - first) / static_cast<double>(last - first));
      };
    }
    for (size_t i = 0; i < parameters.size(); ++i) {
      if (names.contains(parameters[i].name)) group.members.push_back(i);
    }
  }
  return groups;
}

}  // namespace burnish
