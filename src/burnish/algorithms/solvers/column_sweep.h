#pragma once

#include "algorithms/solvers/scale_search.h"
#include "algorithms/solvers/sweep_steps.h"
#include "algorithms/stats/hessian.h"
#include "base/log.h"

namespace burnish {

/// For algorithms that settle one column after another.
struct SweepOptions {
  double damping = 0.01;     // As a share of the Hessian's mean diagonal.
  bool active_first = true;  // Otherwise from the first column to the last.

  bool operator==(const SweepOptions&) const = default;
};

/// Raises the damping in steps, with a warning about the layer `name`, until a factor exists.
std::optional<HessianFactor> factor_or_damp(Backend& backend, const Hessian& hessian,
                                            const SweepOptions& options, const std::string& name,
                                            Log& log);

/// Rounds `weight` one column at a time, letting the columns still to come make up for each error,
/// and returns the I8 codes. This is GPTQ's sweep (arXiv 2210.17323), without its inverse.
///
/// With e = w - q for a row and H = L L^T, the loss is e H e^T = sum_j (sum_{i >= j} e_i L_ij)^2.
/// Going from the last position to the first, term j is least when q_j is the code nearest to
///
///     w_j + sum_{i > j} e_i L_ij / L_jj.
///
/// As in llm-compressor, dead columns become zero.
Tensor sweep_columns(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                     const QuantParams& params, bool keeps_zeros = false);

/// The same sweep, which on reaching a group sweeps it with each of the searcher's scales, and goes
/// on with the best. A scale chosen earlier would lose its luck as the corrections moved the
/// values. The factor's order must keep each group together.
QuantizedWeight sweep_and_place(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                                const ScaleSearcher& searcher);

/// The same sweep with zero in place of the nearest code, which is SparseGPT (arXiv 2301.00774).
/// Removing a weight costs the square of that target times L_jj. Without a structure, the cheapest
/// are chosen in each slab of columns as the sweep reaches it. The factor must have the columns in
/// their order. Returns the weight in its own type.
Tensor prune_columns(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                     const Sparsity& sparsity, int64_t slab_columns);

}  // namespace burnish
