#pragma once

#include "backend/cuda/kernels/weights.h"

namespace burnish::cuda {

template <bool Packed>
BURNISH_DEVICE void run(const Decode<Packed>& kernel, int index) {
  constexpr int kChunk = Decode<Packed>::kChunk;
  const Chunk chunk = kernel.chunks[index];
  const Floats<kChunk> values = Packed ? load_packed<kChunk>(kernel.weight, chunk)
                                       : load_any<kChunk>(kernel.weight.elements, chunk);
  store(values, kernel.out, chunk);
  const Matrix& rest = kernel.rest;
  if (!rest.defined()) return;
  write(map(values, [](float x) { return to_bf16(x - round_to(DType::kBF16, x)); }), chunk.size,
        rest.at<uint16_t>(chunk));
}

BURNISH_DEVICE void run(const Encode& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const Codes<16> codes = map_with_params<DType::kF32>(
      load<16>(kernel.x, chunk), kernel.params, chunk,
      kernel.params.format.quotient_type(kernel.x.dtype),
      [](float value, Grid grid, GroupParams group_params, DType dtype) {
        return grid.nearest_code(value, group_params, dtype);
      });
  write_codes(codes, kernel.layout, kernel.packed_codes, chunk, kernel.x.columns);
}

BURNISH_DEVICE void run(const FakeQuantize& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  const Floats<8> values = map_with_params<DType::kF32>(
      load<8>(kernel.x, chunk), kernel.params, chunk,
      kernel.params.format.quotient_type(kernel.x.dtype),
      [](float value, Grid grid, GroupParams group_params, DType dtype) {
        return grid.value_of(grid.nearest(value, group_params, dtype), group_params, DType::kF32);
      });
  store(values, kernel.out, chunk);
}

BURNISH_DEVICE void run(const Pack& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  write_codes(read<16>(kernel.codes.at<int8_t>(chunk), chunk.size), kernel.layout,
              kernel.packed_codes, chunk, kernel.codes.columns);
}

BURNISH_DEVICE void run(const Unpack& kernel, int index) {
  const Chunk chunk = kernel.chunks[index];
  write(read_codes<16>(kernel.packed_codes, kernel.layout, chunk), chunk.size,
        kernel.codes.at<int8_t>(chunk));
}

BURNISH_DEVICE void run(const Tabulate& kernel, int index) {
  const Chunk entry = kernel.chunks[index];
  const GroupParams group_params =
      kernel.params.of_group(kernel.first_row + entry.column, entry.row);
  *kernel.scales.at(entry) = group_params.scale;
  *kernel.zero_points.at(entry) = group_params.zero;
}

using SharedFactor = float[SweepBlock::kMaxColumns][SweepBlock::kMaxColumns];

/// Loads the lower triangle of a sweep's Cholesky factor into shared memory.
BURNISH_DEVICE void share_factor(const Matrix& from, SharedFactor& to) {
  constexpr int kColumns = SweepBlock::kMaxColumns;
  BURNISH_UNROLL
  for (int first = 0; first < kColumns * kColumns; first += Sweep::kThreads) {
    const int row = (first + thread_index()) / kColumns;
    const int column = (first + thread_index()) % kColumns;
    if (row < from.rows && column <= row) to[row][column] = from.row(row)[column];
  }
  sync_block();
}

// Each column depends on the one before, so all inputs are loaded into registers first.
BURNISH_DEVICE void run(const Sweep& kernel) {
  const SweepProblem problem = kernel.problems[kernel.blocks_each.quotient(block_index())];
  constexpr int kColumns = SweepBlock::kMaxColumns;
  const int count = problem.weights.rows;
  BURNISH_BLOCK_MEMORY SharedFactor factor;
  share_factor(problem.factor, factor);
  const int out = kernel.blocks_each.remainder(block_index()) * Sweep::kThreads + thread_index();
  if (out >= problem.weights.columns) return;

  Floats<kColumns> weights;
  Floats<kColumns> corrections;
  std::array<GroupParams, kColumns> params;
  BURNISH_UNROLL
  for (int j = 0; j < kColumns; ++j) {
    const int row = std::min(j, count - 1);
    weights[j] = problem.weights.row(row)[out];
    corrections[j] = problem.corrections.row(row)[out];
    params[j] = {problem.scales.row(problem.groups[j])[out],
                 problem.zero_points.row(problem.groups[j])[out]};
  }
  const Grid grid = problem.grid;
  BURNISH_UNROLL
  for (int j = kColumns - 1; j >= 0; --j) {
    if (j >= count) continue;
    const float correction = problem.keeps_zeros && weights[j] == 0 ? 0 : corrections[j];
    const float point =
        grid.nearest(weights[j] + correction / factor[j][j], params[j], DType::kF32);
    const float error = weights[j] - grid.value_of(point, params[j], problem.decoded_type);
    problem.codes.row<int8_t>(j)[out] = grid.code_of(point);
    problem.weights.row(j)[out] = error;
    BURNISH_UNROLL
    for (int i = 0; i < j; ++i) corrections[i] = std::fma(error, factor[j][i], corrections[i]);
  }
}

}  // namespace burnish::cuda
