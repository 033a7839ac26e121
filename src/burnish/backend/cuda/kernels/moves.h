#pragma once

#include "backend/cuda/kernels/elements.h"

namespace burnish::cuda {

BURNISH_DEVICE void run(const Gather& kernel, int index) {
  const Chunk to = kernel.chunks[index];
  const Chunk from{kernel.rows != nullptr ? kernel.rows[to.row] : to.row, to.column, to.size};
  using Whole = Words<16>;
  const uint8_t* source = kernel.x.defined() ? kernel.x.at<uint8_t>(from) : nullptr;
  auto* target = kernel.out.at<uint8_t>(to);
  if (to.size == sizeof(Whole) && Whole::start_at(source) && Whole::start_at(target)) {
    *reinterpret_cast<Whole*>(target) =
        source != nullptr ? *reinterpret_cast<const Whole*>(source) : Whole{};
    return;
  }
  for (int i = 0; i < to.size; ++i) target[i] = source != nullptr ? source[i] : 0;
}

// The tile passes through shared memory, so that both reads and writes are coalesced.
BURNISH_DEVICE void run(const Transpose& kernel) {
  constexpr int kTile = Transpose::kTile;
  BURNISH_BLOCK_MEMORY uint32_t
      tile[kTile][kTile + 1];  // The odd row length avoids bank conflicts.
  const Matrix& x = kernel.x;
  const int top = kernel.tiles_across.quotient(block_index()) * kTile;
  const int left = kernel.tiles_across.remainder(block_index()) * kTile;
  const int along = thread_index() % kTile;
  const auto move = [&](auto element) {
    using T = decltype(element);
    for (int i = thread_index() / kTile; i < kTile; i += kBlock / kTile) {
      if (top + i < x.rows && left + along < x.columns)
        tile[i][along] = x.row<T>(top + i)[left + along];
    }
    sync_block();
    for (int j = thread_index() / kTile; j < kTile; j += kBlock / kTile) {
      if (top + along < x.rows && left + j < x.columns)
        kernel.out.row<T>(left + j)[top + along] = static_cast<T>(tile[along][j]);
    }
  };
  if (x.row_bytes == x.columns) return move(uint8_t{});
  x.row_bytes == 2 * x.columns ? move(uint16_t{}) : move(uint32_t{});
}

BURNISH_DEVICE void run(const ReorderSymmetric& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const int own = kernel.order[chunk.row];
  Floats<4> values;
  BURNISH_UNROLL
  for (int i = 0; i < 4; ++i) {
    const int column = chunk.column + i;
    if (column < chunk.row) {
      const int other = kernel.order[column];
      values[i] = kernel.a.row(std::max(own, other))[std::min(own, other)];
    } else {
      values[i] = column == chunk.row ? kernel.diagonal[column] : 0;
    }
  }
  write(values, chunk.size, kernel.out.at(chunk));
}

}  // namespace burnish::cuda
