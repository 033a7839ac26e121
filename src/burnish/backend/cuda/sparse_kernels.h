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

/// Orders values by magnitude and then by place, so that no two are equal.
using RankKey = uint64_t;
inline constexpr int kRankKeyBits = 62;

/// A team for each part.
struct KeepLargest {
  Parts parts;
  Matrix x;
  int count;
  Matrix mask;
};

/// For one whole matrix: how many of its keys reach `base + (digit << shift)`, for each digit.
struct CountReaching {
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

struct KeepReaching {
  Chunks<16> chunks;
  Matrix x;
  RankKey bound;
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

struct PruneProblem {
  Matrix weights;
  Matrix corrections;
  Matrix factor;
  Matrix kept;
  Structure structure;
  Matrix values;
};
using Prune = EachOutput<PruneProblem>;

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
