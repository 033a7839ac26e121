#pragma once

#include "burnish/evaluate.h"
#include "jobs/job.h"

namespace burnish {

/// Measures next-token predictions on `rows`, against `reference` unless that is null. Each row is
/// a sequence of its own. One block of one model is in memory at a time, and then the two heads.
/// Unless the models are sharded, the ranks divide the rows.
Evaluation score_rows(Job& job, const Model& model, const Model* reference,
                      std::span<const TokenRow> rows);

/// What that costs for one of the models, given the rows' lengths.
double scoring_cost(const Model& model, const std::vector<int64_t>& lengths);
/// The most bytes that it holds with a reference of the same size.
int64_t scoring_memory(WorkSizes sizes, const Model& model, const std::vector<int64_t>& lengths);

}  // namespace burnish
