#pragma once

#include "backend/training_backend.h"

namespace burnish::cpu {

struct Machine;

/// Single-threaded SIMD loops. Each does one row, run or band of the TrainingBackend kernel with
/// its name, and takes null for a tensor that is undefined there.
struct TrainingKernels {
  void (*normalize_gradient)(NormKind kind, float epsilon, const float* x, const float* gain,
                             const float* gradient, int64_t size, float* by_x, float* gain_terms);
  void (*activate_gradient)(Activation activation, const float* x, const float* multiplier,
                            const float* gradient, int64_t size, float* by_x, float* by_multiplier);
  /// From the `weights` of a softmax, which `unit` normalises.
  void (*softmax_gradient)(float unit, float scale, int64_t size, float* weights, float* gradient);
  float (*squared_norm)(const float* x, const int8_t* mask, int64_t size);
  void (*descend)(OptimizerStep descent, const float* gradient, const int8_t* mask, int64_t size,
                  float* weights, float* first, float* second);
  void (*tune_rounding)(const Tensor& gradient, float rate, const LearnedRounding& state,
                        int64_t band);
};

/// The version for the best instruction set that this processor has.
const TrainingKernels& training_kernels();

std::unique_ptr<TrainingBackend> make_training_backend(Machine& machine);

}  // namespace burnish::cpu
