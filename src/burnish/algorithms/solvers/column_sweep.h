#pragma once

#include "algorithms/solvers/scale_search.h"
#include "algorithms/solvers/sweep_steps.h"
#include "algorithms/stats/hessian.h"
#include "base/log.h"

namespace burnish {

/// Options for the algorithms that process one column after another: GPTQ and SparseGPT.
struct SweepOptions {
  double damping = 0.01;  // As a fraction of the Hessian's mean diagonal.
  /// Activation order: the largest Hessian diagonal first. Otherwise columns go left to right.
  bool active_first = true;

  bool operator==(const SweepOptions&) const = default;
};

/// Returns the Cholesky factor of the damped Hessian. If factoring fails, it raises the damping in
/// steps up to 1, and warns about the layer `name`. Returns nullopt if every step fails.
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

/// Like `sweep_columns`, but it also chooses the scales. On reaching a group, it sweeps the group
/// with each of the searcher's scales and continues with the best. A scale chosen in advance would
/// no longer fit once the corrections had moved the values. The factor's order must keep the
/// columns of each group together.
QuantizedWeight sweep_with_scale_search(Sweeper sweeper, const Tensor& weight,
                                        const HessianFactor& factor, const ScaleSearcher& searcher);

/// SparseGPT (arXiv 2301.00774), which is the same sweep with zero in place of the nearest code.
/// Removing a weight costs (its corrected value * L_jj)^2. For unstructured sparsity, the cheapest
/// weights are chosen in each slab of `slab_columns` as the sweep reaches it. The factor must not
/// use activation order. Returns the pruned weight in its own type.
Tensor prune_columns(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                     const Sparsity& sparsity, int64_t slab_columns);

}  // namespace burnish
