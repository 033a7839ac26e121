#pragma once

#include "backend/cuda/kernels/threads.h"

namespace burnish::cuda {

template <typename T>
BURNISH_DEVICE T swap_lanes(T value, int lanes) {
  auto words = std::bit_cast<std::array<uint32_t, sizeof(T) / 4>>(value);
  BURNISH_UNROLL
  for (uint32_t& word : words) word = swap_word(word, lanes);
  return std::bit_cast<T>(words);
}

/// Reduces `value` with `+=` over each team of `lanes` threads, and returns the total to every
/// thread. All the threads of the block must call this.
template <typename T>
BURNISH_DEVICE T team_total(T value, int lanes = kBlock) {
  for (int gap = 1; gap < lanes && gap < kWarp; gap *= 2) value += swap_lanes(value, gap);
  if (lanes <= kWarp) return value;
  using Words = std::array<uint32_t, sizeof(T) / 4>;
  BURNISH_BLOCK_MEMORY Words warps[kBlock / kWarp];
  if (thread_index() % kWarp == 0) warps[thread_index() / kWarp] = std::bit_cast<Words>(value);
  sync_block();
  value = std::bit_cast<T>(warps[0]);
  for (int warp = 1; warp < kBlock / kWarp; ++warp) value += std::bit_cast<T>(warps[warp]);
  sync_block();
  return value;
}

/// Returns the sum of `term(j)` for j in [begin, end), computed by a whole team of `lanes` threads.
template <typename Total = float, typename Term>
BURNISH_DEVICE Total team_sum(int lane, int lanes, int begin, int end, Term term) {
  Total total{};
  for (int j = begin + lane; j < end; j += lanes) total += term(j);
  return team_total(total, lanes);
}

/// A thread's work item and its lane in the team. Teams past the last item repeat that item, so
/// that they can take part in reductions, and they must not write.
struct Member {
  BURNISH_DEVICE explicit Member(Teams teams) {
    lane = thread_index() & (teams.lanes - 1);
    const int own = (block_index() * kBlock + thread_index()) >> teams.shift;
    writes = own < teams.items;
    item = writes ? own : static_cast<int>(teams.items) - 1;
  }

  int item;
  int lane;
  bool writes;
};

}  // namespace burnish::cuda
