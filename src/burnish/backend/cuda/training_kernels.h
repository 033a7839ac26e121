#pragma once

// The arguments of TrainingBackend's kernels, as in kernels.h.

#include "backend/cuda/kernels.h"
#include "backend/training_backend.h"

namespace burnish::cuda {

/// A team for each run.
struct NormalizeGradient {
  Teams teams;
  Divisor runs_in_row;
  NormKind kind;
  float epsilon;
  Matrix x;
  Matrix gain;
  Matrix gradient;
  Matrix by_x;
  Matrix gain_terms;
};

struct ActivateGradient {
  Chunks<4> chunks;
  Activation activation;
  Matrix x;
  Matrix multiplier;
  Matrix gradient;
  Matrix by_x;
  Matrix by_multiplier;
};

/// A team for each row.
struct SoftmaxGradient {
  Teams teams;
  Sight sight;
  float scale;
  HeadBias bias;
  Matrix scores;
  Matrix gradient;
};

/// A block for each row.
struct PredictionGradient {
  Matrix logits;
  Matrix reference;
  const int32_t* targets;
  float weight;
  Matrix out;
};

/// Each row of `out` that is named has threads of its own. Target i gets the rows
/// order[starts[i]] up to order[starts[i + 1]].
struct ScatterAddRows {
  Chunks<4> chunks;  // Of [targets, columns].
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

struct Descend {
  Chunks<1> chunks;
  OptimizerStep descent;
  Matrix gradient;
  Matrix mask;
  Matrix weights;
  Matrix first;
  Matrix second;
};

struct TuneRounding {
  Parts parts;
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
