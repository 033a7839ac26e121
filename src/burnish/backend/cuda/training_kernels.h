#pragma once

// The arguments of TrainingBackend's kernels, as in kernels.h.

#include "backend/cuda/kernels.h"
#include "backend/training_backend.h"

namespace burnish::cuda {

/// Uses one team for each normalised run of values.
struct NormalizeGradient {
  Teams teams;
  Divisor runs_in_row;
  NormKind kind;
  float epsilon;
  Matrix x;
  Matrix gain;
  Matrix gradient;
  Matrix grad_x;
  Matrix gain_terms;
};

struct ActivateGradient {
  Chunks<4> chunks;
  Activation activation;
  Matrix x;
  Matrix multiplier;
  Matrix gradient;
  Matrix grad_x;
  Matrix grad_multiplier;
};

/// Uses one team for each row.
struct SoftmaxGradient {
  Teams teams;
  AttentionMask attention_mask;
  float scale;
  HeadBias bias;
  Matrix scores;
  Matrix gradient;
};

/// Uses one block for each row.
struct PredictionGradient {
  Matrix logits;
  Matrix reference;
  const int32_t* targets;
  float weight;
  Matrix out;
};

/// Each distinct target row of `out` has its own threads. Target i receives the rows
/// order[starts[i]] up to order[starts[i + 1]].
struct ScatterAddRows {
  Chunks<4> chunks;  // Over [targets, columns].
  Matrix x;
  const int32_t* rows;
  const int32_t* order;
  const int32_t* starts;
  Matrix out;
};

struct SquaredNorm {
  Chunks<4> chunks;
  Matrix x;
  Matrix mask;
  double* totals;
};

struct ApplyOptimizerStep {
  Chunks<1> chunks;
  OptimizerStep update;
  Matrix gradient;
  Matrix mask;
  Matrix weights;
  Matrix first;
  Matrix second;
};

struct TuneRounding {
  GroupTeams tiling;
  Matrix gradient;
  float rate;
  Matrix weights;
  DType dtype;
  bool keeps_zeros;
  Matrix offsets;
  Matrix clips;
  QuantParamsView params;
  Matrix rounded;
};

}  // namespace burnish::cuda
