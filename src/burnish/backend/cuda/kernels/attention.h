#pragma once

// Attention as in FlashAttention-2 (arXiv 2307.08691). Each warp keeps 16 rows of the queries and
// the output in registers, while the block streams tiles of keys and values through shared memory.

#include <cfloat>
#include <numbers>

#include "backend/cuda/kernels/elements.h"
#include "backend/cuda/kernels/teams.h"

namespace burnish::cuda {

/// Splits two adjacent values into one word of two BF16 for each term: first the rounded values,
/// then their rounding errors.
template <int Terms>
BURNISH_DEVICE std::array<uint32_t, Terms> split(float left, float right) {
  std::array<uint32_t, Terms> words;
  BURNISH_UNROLL
  for (uint32_t& word : words) {
    word = to_bf16(left) | uint32_t{to_bf16(right)} << 16;
    left -= round_to(DType::kBF16, left);
    right -= round_to(DType::kBF16, right);
  }
  return words;
}

/// A tile of keys or values, which moves from global memory through shared memory to the tensor
/// cores.
template <int Width, int Terms>
class HeadTile {
 public:
  static constexpr int kRows = Width > 128 ? 16 : 32;
  /// The padding puts the rows of an 8 x 8 quarter in different banks.
  struct alignas(16) Memory {
    uint16_t terms[Terms][kRows][Width + 8];
  };

  BURNISH_DEVICE HeadTile(Memory& memory, const Matrix& x, int head, int head_dim)
      : memory_(memory),
        from_(x.at({0, head * head_dim + column()})),
        stride_(x.stride / 4),
        size_(head_dim - column()) {}

  /// Starts loading the rows from `first` into registers. Rows from `end` on are zero.
  BURNISH_DEVICE void fetch(int first, int end) {
    BURNISH_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      fetched_[step] =
          read<4>(from_ + (first + row(step)) * stride_, first + row(step) < end ? size_ : 0);
    }
  }

  /// Writes the fetched rows to shared memory.
  BURNISH_DEVICE void publish() const {
    BURNISH_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      const auto left = split<Terms>(fetched_[step][0], fetched_[step][1]);
      const auto right = split<Terms>(fetched_[step][2], fetched_[step][3]);
      BURNISH_UNROLL
      for (int term = 0; term < Terms; ++term) {
        *reinterpret_cast<Words<8>*>(&memory_.terms[term][row(step)][column()]) = {
            {left[term], right[term]}};
      }
    }
  }

  /// Adds a b^T, or a b, to 16 columns of sums, where b is the 16 x 16 block at (top, left).
  BURNISH_DEVICE void multiply(const std::array<Fragment, Terms>& a, int top, int left,
                               bool transposed, Sums* sums) const {
    const int lane = thread_index() % kWarp;
    BURNISH_UNROLL
    for (int term = 0; term < Terms; ++term) {
      const Fragment b =
          load_quarters(&memory_.terms[term][top + lane % 16][left + lane / 16 * 8], !transposed);
      // The product of two second terms is below the precision of the rest.
      BURNISH_UNROLL
      for (int own = 0; own + term < Terms; ++own) {
        multiply_add(a[own], b[0], b[transposed ? 2 : 1], sums[0]);
        multiply_add(a[own], b[transposed ? 1 : 2], b[3], sums[1]);
      }
    }
  }

 private:
  static constexpr int kThreadsInRow = Width / 4;
  static constexpr int kSteps = kRows * kThreadsInRow / kBlock;

  BURNISH_DEVICE static int row(int step) {
    return (step * kBlock + thread_index()) / kThreadsInRow;
  }
  BURNISH_DEVICE static int column() { return thread_index() % kThreadsInRow * 4; }

  Memory& memory_;
  const float* from_;
  int64_t stride_;
  int size_;
  std::array<Floats<4>, kSteps> fetched_;
};

/// One of a lane's two query rows, with its online softmax state. Four lanes share a row.
struct AttentionRow {
  int query;
  int column;  // The first column of the row's head.
  int begin;   // The row attends to the keys [begin, end).
  int end;
  float slope = 0;
  float top = -FLT_MAX;  // The largest score so far, times log2(e).
  float total = 0;       // The sum of this lane's softmax weights.

  /// Replaces scores with softmax weights, and returns the factor that rescales the output so far.
  template <size_t N>
  BURNISH_DEVICE float weigh(std::array<Sums, N>& scores, int half, int first_key, float scale,
                             float cap) {
    float largest = top;
    BURNISH_UNROLL
    for (int i = 0; i < int{2 * N}; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      const int key = first_key + i / 2 * 8 + i % 2;
      score = cap > 0 ? cap * std::tanh(score * scale / cap) : score * scale;
      score = std::fma(slope, static_cast<float>(key + 1 - end), score);
      if (key < begin || key >= end) score = -INFINITY;
      largest = std::fmax(largest, score);
    }
    largest = std::fmax(largest, swap_lanes(largest, 1));
    largest = std::fmax(largest, swap_lanes(largest, 2));
    const float factor = fast_exp2(top - largest);
    top = largest;
    total *= factor;
    BURNISH_UNROLL
    for (int i = 0; i < int{2 * N}; ++i) {
      float& score = scores[i / 2][2 * half + i % 2];
      total += score = fast_exp2(score - top);
    }
    return factor;
  }
};

/// Builds an MMA operand from sixteen columns of a warp's rows. `pair(half, right)` returns the
/// lane's two values in one quarter.
template <int Terms, typename Pair>
BURNISH_DEVICE std::array<Fragment, Terms> operand_of(Pair pair) {
  std::array<Fragment, Terms> fragments;
  BURNISH_UNROLL
  for (int quarter = 0; quarter < 4; ++quarter) {
    const Floats<2> values = pair(quarter % 2, quarter / 2);
    const auto words = split<Terms>(values[0], values[1]);
    BURNISH_UNROLL
    for (int term = 0; term < Terms; ++term) fragments[term][quarter] = words[term];
  }
  return fragments;
}

template <int Width, int Terms>
BURNISH_DEVICE void run(const Attend<Width, Terms>& kernel) {
  using Tile = HeadTile<Width, Terms>;
  constexpr float kToBits = std::numbers::log2e_v<float>;
  const AttentionTile& tile = kernel.tiles[kernel.kv_heads.quotient(block_index())];
  const int kv_head = kernel.kv_heads.remainder(block_index());
  const int row_count = tile.queries.rows * kernel.group.value();
  // Rows past the last one repeat it, and are not written.
  const auto row_at = [&](int row) {
    row = std::min(row, row_count - 1);
    const int query = kernel.group.quotient(row);
    const int end = tile.keys.rows - tile.queries.rows + query + 1;
    const int head = kv_head * kernel.group.value() + kernel.group.remainder(row);
    AttentionRow result{query, head * kernel.head_dim,
                        kernel.window > 0 ? std::max(end - kernel.window, 0) : 0,
                        tile.bidirectional ? static_cast<int>(tile.keys.rows) : end};
    if (kernel.biases == nullptr) return result;
    const auto [slope, sink] = kernel.biases[head];
    result.slope = slope * kToBits;
    if (sink > -FLT_MAX) {
      result.top = sink * kToBits;
      result.total = 0.25F;  // The four lanes together start with the sink's weight of 1.
    }
    return result;
  };
  const int warp_row = tile.first_row + thread_index() / kWarp * 16;
  const int own_row = warp_row + thread_index() % kWarp / 4;
  const int own_column = thread_index() % 4 * 2;
  std::array<AttentionRow, 2> rows = {row_at(own_row), row_at(own_row + 8)};

  std::array<std::array<Fragment, Terms>, Width / 16> queries;
  BURNISH_UNROLL
  for (int i = 0; i < Width / 16; ++i) {
    queries[i] = operand_of<Terms>([&](int half, int right) {
      const int column = 16 * i + 8 * right + own_column;
      return read<2>(tile.queries.row(rows[half].query) + rows[half].column + column,
                     kernel.head_dim - column);
    });
  }

  BURNISH_BLOCK_MEMORY typename Tile::Memory memory[2];
  Tile keys(memory[0], tile.keys, kv_head, kernel.head_dim);
  Tile values(memory[1], tile.values, kv_head, kernel.head_dim);
  const int begin = row_at(tile.first_row).begin;
  const int end = row_at(tile.first_row + AttentionTile::kRows - 1).end;
  const int warp_end = warp_row < row_count ? row_at(warp_row + 15).end : 0;
  keys.fetch(begin, end);
  values.fetch(begin, end);

  std::array<Sums, Width / 8> out = {};
  for (int first = begin; first < end; first += Tile::kRows) {
    sync_block();
    keys.publish();
    values.publish();
    sync_block();
    keys.fetch(first + Tile::kRows, end);
    values.fetch(first + Tile::kRows, end);
    if (first >= warp_end) continue;

    std::array<Sums, Tile::kRows / 8> scores = {};
    BURNISH_UNROLL
    for (int column = 0; column < Width; column += 16) {
      BURNISH_UNROLL
      for (int key = 0; key < Tile::kRows; key += 16)
        keys.multiply(queries[column / 16], key, column, true, &scores[key / 8]);
    }
    BURNISH_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float factor = rows[half].weigh(scores, half, first + own_column,
                                            kernel.scale * kToBits, kernel.cap * kToBits);
      BURNISH_UNROLL
      for (int i = 0; i < Width / 4; ++i) out[i / 2][2 * half + i % 2] *= factor;
    }
    BURNISH_UNROLL
    for (int key = 0; key < Tile::kRows; key += 16) {
      const auto weights = operand_of<Terms>([&](int half, int right) {
        const Sums& sums = scores[key / 8 + right];
        return half == 0 ? Floats<2>{sums[0], sums[1]} : Floats<2>{sums[2], sums[3]};
      });
      BURNISH_UNROLL
      for (int column = 0; column < Width; column += 16)
        values.multiply(weights, key, column, false, &out[column / 8]);
    }
  }

  BURNISH_UNROLL
  for (int half = 0; half < 2; ++half) {
    const float factor = 1 / team_total(rows[half].total, 4);
    if (own_row + 8 * half >= row_count) continue;
    float* to = tile.out.row(rows[half].query) + rows[half].column;
    BURNISH_UNROLL
    for (int i = 0; i < Width / 8; ++i) {
      const int column = 8 * i + own_column;
      const int first = 2 * half;
      write(Floats<2>{out[i][first] * factor, out[i][first + 1] * factor}, kernel.head_dim - column,
            to + column);
    }
  }
}

}  // namespace burnish::cuda
