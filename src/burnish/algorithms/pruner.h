#pragma once

#include "algorithms/solvers/column_sweep.h"
#include "algorithms/stats/error_correlation.h"

namespace burnish {

struct PruningOptions {
  double damping = 0.01;
  int64_t slab_columns = 128;  // SparseGPT reaches its share in each.
};

/// Linear layers that read the same input, to be pruned together.
struct PruningProblem {
  std::string name;             // The first layer's, for messages.
  std::vector<Tensor> weights;  // [out, in], each of a weight type.
  std::vector<Sparsity> sparsities;
  PruningOptions options;
  // Of the input, if the pruner needs them.
  std::vector<float> norms;  // Of each column, up to one factor.
  CalibrationStats statistics;
  SweepQueue* queue = nullptr;  // Its sweeps may wait there, and the results with them.
};

/// A way of choosing the weights that become +0. One that is zero already stays so.
struct Pruner {
  /// A drift comes with a Hessian, and has the stages taken in turn.
  enum Needs { kNothing, kNorms, kHessian, kErrorCorrelation };

  std::string_view name;      // For --prune.
  std::string_view modifier;  // For a recipe.
  Needs needs;
  /// One result for each weight, in its type. Any fallback is a warning in `log`.
  std::vector<Tensor> (*prune)(Backend& backend, const PruningProblem& problem, Log& log);
};

/// The first is the default.
std::vector<const Pruner*> all_pruners();

const Pruner& sparsegpt_pruner();
const Pruner& wanda_pruner();
const Pruner& magnitude_pruner();
const Pruner& refine_pruner();

/// Keeps the largest magnitudes in each group or else, as asked, in each row or the whole matrix.
Tensor mask_of_largest(Backend& backend, const Tensor& scores, const Sparsity& sparsity,
                       bool by_rows);

/// The weight under such a mask for |weight * norm|. `norms` may be empty.
Tensor remove_least(Backend& backend, const Tensor& weight, std::span<const float> norms,
                    const Sparsity& sparsity, bool by_rows);

}  // namespace burnish
