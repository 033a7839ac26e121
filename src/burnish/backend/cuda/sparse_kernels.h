#pragma once

// The arguments of SparseBackend's kernels, as in kernels.h.

#include "backend/cuda/kernels.h"
#include "backend/sparse_backend.h"

namespace burnish::cuda {

struct MaskedFill {
  Chunks<4> chunks;
  Matrix mask;
  bool kept;
  float value;
  Matrix out;
};

struct KeepLargest {
  Parts parts;
  Matrix x;
  int count;
  Matrix mask;
};

/// For short runs in a row. Each value has a thread, which compares it with the others.
struct KeepLargestOfFew {
  static constexpr int kMaxGroup = 32;

  Chunks<1> chunks;
  Matrix x;
  Divisor group;
  int count;
  Matrix mask;
};

/// A thread for each output.
struct Prune {
  Matrix weights;
  Matrix corrections;
  Matrix factor;
  Matrix kept;
  Structure structure;
  Matrix values;
};

/// A warp for each row, here and below.
struct MarkNonzeros {
  Teams teams;
  Matrix x;
  Fours fours;
  Matrix bitmask;
  int64_t* counts;
};

/// `compact`, or `expand`.
struct MoveMarked {
  Teams teams;
  bool expands;
  Matrix dense;
  Matrix bitmask;
  const int64_t* starts;
  std::byte* values;
};

}  // namespace burnish::cuda
