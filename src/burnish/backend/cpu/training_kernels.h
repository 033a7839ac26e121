#pragma once

#include "backend/training_backend.h"

namespace burnish::cpu {

struct Machine;

/// Single-threaded SIMD loops. Each does one row, one normalised run or one row of scales of the
/// TrainingBackend kernel with the same name, and takes null in place of an undefined tensor.
struct TrainingKernels {
  void (*normalize_gradient)(NormKind kind, float epsilon, const float* x, const float* gain,
                             const float* gradient, int64_t size, float* grad_x, float* gain_terms);
  void (*activate_gradient)(Activation activation, const float* x, const float* multiplier,
                            const float* gradient, int64_t size, float* grad_x,
                            float* grad_multiplier);
  /// `weights` are the softmax's numerators, and `unit` is the reciprocal of its denominator.
  void (*softmax_gradient)(float unit, float scale, int64_t size, float* weights, float* gradient);
  float (*squared_norm)(const float* x, const int8_t* mask, int64_t size);
  void (*optimizer_step)(OptimizerStep update, const float* gradient, const int8_t* mask,
                         int64_t size, float* weights, float* first, float* second);
  void (*tune_rounding)(const Tensor& gradient, float rate, const LearnedRounding& state,
                        int64_t scale_row);
};

/// Returns the kernels for the best instruction set that this CPU has.
const TrainingKernels& training_kernels();

std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine);

}  // namespace burnish::cpu
