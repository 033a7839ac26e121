#pragma once

#include "pipeline/planning/plan.h"

namespace burnish {

/// For each mixture, by its name, how much each expert matters.
using Saliencies = std::map<std::string, std::vector<double>>;

/// Copies a model without its least salient experts, and renumbers the rest. Without saliencies,
/// the plan has the right layout but keeps any. Throws InputError if the model does not suit.
Plan plan_expert_pruning(const ExpertPruning& pruning, const Source& source,
                         const Saliencies* saliencies, Log& log);

}  // namespace burnish
