#pragma once

#include "backend/cuda/kernels/codes.h"
#include "backend/cuda/kernels/totals.h"

namespace burnish::cuda {

BURNISH_DEVICE void run(const MaskedFill& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const auto mask = read<4>(kernel.mask.at<int8_t>(chunk), chunk.size);
  Floats<4> values = read<4>(kernel.out.at(chunk), chunk.size);
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) values[i] = (mask[i] != 0) == kernel.kept ? kernel.value : values[i];
  write(values, chunk.size, kernel.out.at(chunk));
}

BURNISH_DEVICE RankKey rank_key(float value, int index) {
  return RankKey{std::bit_cast<uint32_t>(value) & INT32_MAX} << 31 | static_cast<uint32_t>(index);
}

/// Returns a chunk's mask, which keeps the keys that are at least `bound`.
BURNISH_DEVICE Codes<16> at_least(const Matrix& x, const Floats<16>& values, Chunk chunk,
                                  RankKey bound) {
  Codes<16> kept;
  BURNISH_UNROLL
  for (int i = 0; i < 16; ++i) {
    const RankKey key = rank_key(values[i], chunk.row * x.columns + chunk.column + i);
    kept[i] = i < chunk.size && key >= bound ? 1 : 0;
  }
  return kept;
}

// Finds the smallest key that is kept by a binary search over its bits.
BURNISH_DEVICE void run(const KeepLargest& kernel) {
  const GroupView view(kernel.tiling, kernel.x);
  const int lanes = kernel.tiling.teams.lanes;
  RankKey bound = 0;
  for (RankKey bit = RankKey{1} << (kRankKeyBits - 1); bit > 0; bit /= 2) {
    int count = 0;
    view.for_each_chunk([&](const Floats<16>& values, Chunk chunk) {
      BURNISH_UNROLL
      for (const int8_t kept : at_least(kernel.x, values, chunk, bound | bit)) count += kept;
    });
    count = team_total(count, lanes);
    if (count >= kernel.count) bound |= bit;
    // Teams that share a warp must not diverge.
    if (count == kernel.count && lanes >= kWarp) break;
  }
  if (!view.member.writes) return;
  view.for_each_chunk([&](const Floats<16>& values, Chunk chunk) {
    write(at_least(kernel.x, values, chunk, bound), chunk.size, kernel.mask.at<int8_t>(chunk));
  });
}

BURNISH_DEVICE void run(const CountAtLeast& kernel) {
  write_block_total(kernel, [&](Chunk chunk) {
    constexpr int kDigits = 1 << CountAtLeast::kDigitBits;
    const Floats<16> values = read<16>(kernel.x.at(chunk), chunk.size);
    CountAtLeast::Counts counts{};
    BURNISH_UNROLL
    for (int i = 0; i < 16; ++i) {
      const RankKey key = rank_key(values[i], chunk.row * kernel.x.columns + chunk.column + i);
      const int own =
          i < chunk.size && key >= kernel.base
              ? static_cast<int>(std::min<RankKey>((key - kernel.base) >> kernel.shift, kDigits))
              : -1;
      BURNISH_UNROLL
      for (int digit = 0; digit < kDigits; ++digit) counts.by_digit[digit] += own >= digit ? 1 : 0;
    }
    return counts;
  });
}

BURNISH_DEVICE void run(const KeepAtLeast& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  write(at_least(kernel.x, read<16>(kernel.x.at(chunk), chunk.size), chunk, kernel.bound),
        chunk.size, kernel.mask.at<int8_t>(chunk));
}

BURNISH_DEVICE void run(const KeepLargestOfFew& kernel, int index) {
  const Chunk own = kernel.chunks[index];
  const float* row = kernel.x.row(own.row);
  const int first = own.column - kernel.group.remainder(own.column);
  int larger = 0;
  for (int j = first; j < first + kernel.group.value(); ++j) {
    larger += rank_key(row[j], j) > rank_key(row[own.column], own.column) ? 1 : 0;
  }
  *kernel.mask.at<int8_t>(own) = larger < kernel.count ? 1 : 0;
}

/// The sweep for one output channel of a Prune.
struct PruneColumn {
  using Sums = Floats<SweepBlock::kMaxColumns>;

  /// Returns the new value of position j, and propagates its error to the positions [begin, j).
  BURNISH_DEVICE float settle(int j, bool kept, int begin, Sums& sums) const {
    const float value = kept && weights[j] != 0 ? weights[j] + sums[j] / factor[j][j] : 0;
    for (int i = begin; i < j; ++i) sums[i] = std::fma(weights[j] - value, factor[j][i], sums[i]);
    return value;
  }

  /// Returns a bit for each position to remove from the N:M group that starts at `begin`.
  [[nodiscard]] BURNISH_DEVICE uint32_t choose(Structure structure, int begin) const {
    const int end = begin + structure.group;
    Sums scores;
    for (int j = begin; j < end; ++j) scores[j] = corrections[j];
    for (int j = end - 1; j >= begin; --j)
      scores[j] = std::fabs(settle(j, true, begin, scores) * factor[j][j]);
    uint32_t removed = 0;
    for (int j = begin; j < end; ++j) {
      int beaten = 0;
      for (int i = begin; i < end; ++i)
        beaten += (i > j ? scores[i] <= scores[j] : scores[i] < scores[j]) ? 1 : 0;
      if (beaten < structure.removed) removed |= 1U << j;
    }
    return removed;
  }

  const SharedFactor& factor;
  Sums weights;
  Sums corrections;
};

BURNISH_DEVICE void run(const Prune& kernel) {
  const PruneProblem problem = kernel.problems[kernel.blocks_each.quotient(block_index())];
  BURNISH_BLOCK_MEMORY SharedFactor factor;
  share_factor(problem.factor, factor);
  const int out = kernel.blocks_each.remainder(block_index()) * Sweep::kThreads + thread_index();
  if (out >= problem.weights.columns) return;
  PruneColumn column{factor, {}, {}};
  uint32_t removed = 0;
  for (int j = 0; j < problem.weights.rows; ++j) {
    column.weights[j] = problem.weights.row(j)[out];
    column.corrections[j] = problem.corrections.row(j)[out];
    if (problem.kept.defined() && problem.kept.row<int8_t>(j)[out] == 0) removed |= 1U << j;
  }
  const int group = problem.structure.group;
  for (int j = problem.weights.rows - 1; j >= 0; --j) {
    if (group > 0 && (j + 1) % group == 0)
      removed = column.choose(problem.structure, j + 1 - group);
    const float value = column.settle(j, (removed >> j) % 2 == 0, 0, column.corrections);
    problem.values.row(j)[out] = value;
    problem.weights.row(j)[out] = column.weights[j] - value;
  }
}

/// Calls `work` with an unsigned integer that has the size of the elements.
template <typename Work>
BURNISH_DEVICE void with_element_bits(const Matrix& x, Work work) {
  if (x.row_bytes == x.columns) return work(uint8_t{});
  x.row_bytes == 2 * x.columns ? work(uint16_t{}) : work(uint32_t{});
}

BURNISH_DEVICE void run(const MarkNonzeros& kernel) {
  const Member member(kernel.teams);
  const Matrix& x = kernel.x;
  int count = 0;
  with_element_bits(x, [&](auto element) {
    for (int byte = member.lane; byte < kernel.bitmask.columns; byte += kWarp) {
      const Chunk chunk{member.item, 8 * byte, std::min(8, x.columns - 8 * byte)};
      const auto values = read<8>(x.at<decltype(element)>(chunk), chunk.size);
      uint8_t bits = 0;
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i) bits |= ((values[i] & magnitude_bits(x.dtype)) != 0 ? 1 : 0) << i;
      bits = kernel.padding(bits) & ((1 << chunk.size) - 1);
      count += count_bits(bits);
      if (member.writes) kernel.bitmask.row<uint8_t>(member.item)[byte] = bits;
    }
  });
  count = team_total(count, kWarp);
  if (member.writes && member.lane == 0) kernel.counts[member.item] = count;
}

// In each round a lane takes one byte of the bitmask, and a warp scan counts the bits before it.
BURNISH_DEVICE void run(const MoveMarked& kernel) {
  const Member member(kernel.teams);
  const Matrix& dense = kernel.dense;
  int64_t start = kernel.starts[member.item];
  for (int first = 0; first < kernel.bitmask.columns; first += kWarp) {
    const int byte = first + member.lane;
    const bool present = member.writes && byte < kernel.bitmask.columns;
    const uint8_t bits = present ? kernel.bitmask.row<uint8_t>(member.item)[byte] : 0;
    int total = count_bits(bits);
    int64_t next = start;
    for (int gap = 1; gap < kWarp; gap *= 2) {
      const int others = swap_lanes(total, gap);
      if ((member.lane & gap) != 0) next += others;
      total += others;
    }
    start += total;
    if (!present) continue;
    with_element_bits(dense, [&](auto element) {
      using Bits = decltype(element);
      const Chunk chunk{member.item, 8 * byte, std::min(8, dense.columns - 8 * byte)};
      auto* values = reinterpret_cast<Bits*>(kernel.values);
      auto eight = read<8>(dense.at<Bits>(chunk), kernel.expands ? 0 : chunk.size);
      BURNISH_UNROLL
      for (int i = 0; i < 8; ++i) {
        if ((bits >> i) % 2 == 0) continue;
        kernel.expands ? eight[i] = values[next++] : values[next++] = eight[i];
      }
      if (kernel.expands) write(eight, chunk.size, dense.at<Bits>(chunk));
    });
  }
}

}  // namespace burnish::cuda
