#pragma once

// OWL (arXiv 2310.05175): a block with more outliers is pruned less.

#include "backend/backend.h"

namespace burnish {

/// Returns the fraction of the scores that exceed `multiple` times their mean.
double outlier_ratio(Backend& backend, const std::vector<Tensor>& scores, double multiple);

/// Returns the amount to add to each block's sparsity, given the blocks' outlier ratios. The
/// amounts sum to zero and span 2 * `lambda`.
std::vector<double> sparsity_shifts(const std::vector<double>& outliers, double lambda);

}  // namespace burnish
