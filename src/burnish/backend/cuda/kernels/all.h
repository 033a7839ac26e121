#pragma once

#include "backend/cuda/kernels/attention.h"
#include "backend/cuda/kernels/codes.h"
#include "backend/cuda/kernels/layers.h"
#include "backend/cuda/kernels/logits.h"
#include "backend/cuda/kernels/moves.h"
#include "backend/cuda/kernels/ranges.h"
#include "backend/cuda/kernels/sparse.h"
#include "backend/cuda/kernels/totals.h"
#include "backend/cuda/kernels/training.h"

namespace burnish::cuda {

/// A kernel whose threads are independent, with one thread for each chunk.
template <typename Arguments>
concept ChunkKernel = requires(const Arguments& kernel) {
  run(kernel, 0);
};

}  // namespace burnish::cuda
