#pragma once

// OWL (arXiv 2310.05175): a block with more outliers is pruned less.

#include "backend/backend.h"

namespace burnish {

/// The share of some scores that exceed `multiple` times their mean.
double outlier_share(Backend& backend, const std::vector<Tensor>& scores, double multiple);

/// What to add to each block's sparsity, given those shares. They sum to zero, and span twice
/// `reach`.
std::vector<double> sparsity_shifts(const std::vector<double>& outliers, double reach);

}  // namespace burnish
