#pragma once

// Passes that look at where a checkpoint's zeros are.

#include "pipeline/job.h"
#include "pipeline/planning/storage_plan.h"

namespace burnish {

/// A Counter.
std::vector<NonzeroCounts> take_census(Job& job, const StoredWeights& source,
                                       const std::vector<const StoredWeight*>& weights);

/// Returns the share of zeros among the modules that a job has pruned, as `after` holds them.
/// Throws std::logic_error if one lacks its structure or, unless it was `free` to change, has a
/// value where `before` has a zero.
double check_zeros(Job& job, const Source& before, const Source& after,
                   const std::map<std::string, Structure>& pruned,
                   const std::set<std::string>& free = {});

}  // namespace burnish
