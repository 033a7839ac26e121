#pragma once

#include "algorithms/solvers/column_sweep.h"
#include "algorithms/stats/error_correlation.h"

namespace burnish {

struct PruningOptions {
  double damping = 0.01;
  int64_t slab_columns = 128;  // SparseGPT chooses the mask for this many columns at a time.
};

/// Linear layers that read the same input, to be pruned together.
struct PruningProblem {
  std::string name;             // The name of the first layer, for messages.
  std::vector<Tensor> weights;  // Each is [out, in], in BF16, F16 or F32.
  std::vector<Sparsity> sparsities;
  PruningOptions options;
  // The statistics of the input are set only if the pruner needs them.
  std::vector<float> norms;  // The norm of each input channel, up to a common factor.
  CalibrationStats statistics;
  SweepQueue* queue = nullptr;  // If set, the results are complete only once it has finished.
};

/// A method that chooses the weights to set to +0. A weight that is already zero stays zero.
struct Pruner {
  /// An error correlation comes with a Hessian, and makes the stages of a block be solved in order.
  enum Needs { kNothing, kNorms, kHessian, kErrorCorrelation };

  std::string_view name;      // The value of --prune.
  std::string_view modifier;  // The name of the recipe modifier.
  Needs needs;
  /// Returns each weight pruned, in its own type. A fallback to a simpler method is a warning in
  /// `log`.
  std::vector<Tensor> (*prune)(Backend& backend, const PruningProblem& problem, Log& log);

  [[nodiscard]] bool needs_data() const { return needs != kNothing; }
  [[nodiscard]] bool needs_hessian() const { return needs >= kHessian; }
  [[nodiscard]] bool uses_reference() const { return needs == kErrorCorrelation; }
};

/// The first pruner is the default.
std::vector<const Pruner*> all_pruners();

extern const Pruner kSparseGptPruner;
extern const Pruner kWandaPruner;
extern const Pruner kMagnitudePruner;
extern const Pruner kRefinePruner;

/// A mask of the largest magnitudes in each N:M group. For unstructured sparsity, scores are ranked
/// within each row if `by_rows`, and otherwise over the whole matrix.
Tensor mask_of_largest(Backend& backend, const Tensor& scores, const Sparsity& sparsity,
                       bool by_rows);

/// Prunes by the score |weight * norm|, as in `mask_of_largest`. `norms` may be empty.
Tensor remove_least(Backend& backend, const Tensor& weight, std::span<const float> norms,
                    const Sparsity& sparsity, bool by_rows);

}  // namespace burnish
