#pragma once

#include "stats/hessian.h"

namespace burnish {

/// Rounds `weight` one column at a time, letting the columns still to come make up for each error,
/// and returns the I8 codes. This is GPTQ's sweep (arXiv 2210.17323), without its inverse.
///
/// With e = w - q for a row and H = L L^T, the loss is e H e^T = sum_j (sum_{i >= j} e_i L_ij)^2.
/// Going from the last position to the first, term j is least when q_j is the code nearest to
///
///     w_j + sum_{i > j} e_i L_ij / L_jj.
///
/// As in llm-compressor, dead columns become zero.
Tensor sweep_columns(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                     const Placements& placements);

}  // namespace burnish
