#pragma once

#include "backend/training_backend.h"
#include "training/settings.h"
#include "training/sparsity/sparsifier.h"

namespace burnish {

/// A trained tensor with its optimizer moments, its gradient and its mask.
struct TrainedTensor : OptimizerTensors {
  Tensor gradient;   // The mask is not applied to it.
  Tensor mask;       // Undefined for a dense tensor.
  int64_t kept = 0;  // The number of weights inside the mask.
};

/// An optimizer inside the wrapper of Cerebras' sparse training: weights, gradients and moments are
/// all zero outside the masks, which the sparsifier changes between steps.
class SparseOptimizer {
 public:
  /// `weights` are the sparsifier's parameters, as F32 matrices. They get their first masks here.
  SparseOptimizer(Backend& backend, const OptimizerSettings& settings, Sparsifier sparsifier,
                  const std::vector<Tensor>& weights);

  /// Returns the bytes of the gradients, moments and masks for this number of weights.
  static int64_t memory(const OptimizerSettings& settings, int64_t weights);

  [[nodiscard]] const std::vector<TrainedTensor>& tensors() const { return tensors_; }
  [[nodiscard]] const Sparsifier& sparsifier() const { return sparsifier_; }
  /// Returns the fraction of the masked tensors' weights that is pruned.
  [[nodiscard]] double sparsity() const;

  /// Returns the L2 norm of the gradient inside the masks.
  [[nodiscard]] double gradient_norm() const;
  /// Clips the gradient, whose norm is `norm`, updates the weights, updates the masks that are due,
  /// and clears the gradient.
  void step(double rate, double norm);

  /// Call this after the tensors have been filled from a checkpoint.
  void restore(const Json& sparsifier_state);

 private:
  [[nodiscard]] OptimizerStep step_for(double rate, double norm, bool decays) const;
  void update_masks();

  Backend& backend_;
  OptimizerSettings settings_;
  Sparsifier sparsifier_;
  std::vector<TrainedTensor> tensors_;
};

}  // namespace burnish
