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

/// A sort key that orders values by magnitude and then by index, so that there are no ties.
using RankKey = uint64_t;
inline constexpr int kRankKeyBits = 62;

/// Uses one team for each group.
struct KeepLargest {
  GroupTeams tiling;
  Matrix x;
  int count;
  Matrix mask;
};

/// Counts, for each digit, the keys of a whole matrix that are at least `base + (digit << shift)`.
struct CountAtLeast {
  static constexpr int kDigitBits = 4;
  struct Counts {
    std::array<int, 1 << kDigitBits> by_digit;

    constexpr Counts& operator+=(const Counts& other) {
      for (size_t i = 0; i < by_digit.size(); ++i) by_digit[i] += other.by_digit[i];
      return *this;
    }
  };

  Chunks<16> chunks;
  Matrix x;
  RankKey base;
  int shift;
  Counts* totals;
};

struct KeepAtLeast {
  Chunks<16> chunks;
  Matrix x;
  RankKey bound;
  Matrix mask;
};

/// Handles short groups within a row. Each value has a thread, which compares it with the others.
struct KeepLargestOfFew {
  static constexpr int kMaxGroup = 32;

  Chunks<1> chunks;
  Matrix x;
  Divisor group;
  int count;
  Matrix mask;
};

struct PruneProblem {
  Matrix weights;
  Matrix corrections;
  Matrix factor;
  Matrix kept;
  Structure structure;
  Matrix values;
};
using Prune = EachOutput<PruneProblem>;

/// This kernel and MoveMarked use one warp for each row.
struct MarkNonzeros {
  Teams teams;
  Matrix x;
  NibbleMap padding;
  Matrix bitmask;
  int64_t* counts;
};

/// Implements both `compact` and `expand`.
struct MoveMarked {
  Teams teams;
  bool expands;
  Matrix dense;
  Matrix bitmask;
  const int64_t* starts;
  std::byte* values;
};

}  // namespace burnish::cuda
