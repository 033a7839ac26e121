#include "solvers/column_sweep.h"

#include <algorithm>

#include "base/error.h"
#include "ops/ops.h"

namespace burnish {
namespace {

SweepBlock part_of(const SweepBlock& whole, int64_t begin, int64_t end) {
  SweepBlock part = whole;
  part.weights = whole.weights.slice_rows(begin, end);
  part.corrections = whole.corrections.slice_rows(begin, end);
  part.factor = whole.factor.slice_rows(begin, end).slice_columns(begin, end);
  part.groups = whole.groups.subspan(begin, end - begin);
  part.codes = whole.codes.slice_rows(begin, end);
  return part;
}

// Halving leaves all but a sliver of the arithmetic to a few large products.
void sweep(Backend& backend, const SweepBlock& block) {
  const int64_t size = block.weights.rows();
  if (size <= SweepBlock::kMaxColumns) return backend.sweep(block);
  const int64_t middle = round_up(size / 2, SweepBlock::kMaxColumns);
  const SweepBlock sooner = part_of(block, middle, size);
  const SweepBlock later = part_of(block, 0, middle);
  sweep(backend, sooner);
  backend.gemm(block.factor.slice_rows(middle, size).slice_columns(0, middle), sooner.weights,
               {.transpose_a = true, .accumulate = true}, later.corrections);
  sweep(backend, later);
}

}  // namespace

Tensor sweep_columns(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                     const Placements& placements) {
  const int64_t columns = weight.columns();
  BURNISH_ASSERT(std::ssize(factor.order) == columns);
  std::vector<int32_t> groups(columns);
  std::vector<int32_t> position_of(columns);
  for (int32_t position = 0; position < columns; ++position) {
    groups[position] = static_cast<int32_t>(factor.order[position] / placements.part.columns);
    position_of[factor.order[position]] = position;
  }

  Tensor codes = backend.empty(DType::kI8, weight.shape());
  const int64_t slabs = ceil_div(weight.rows(), backend.sizes().sweep_rows);
  const int64_t step = round_up(ceil_div(weight.rows(), slabs), 64);
  for (int64_t begin = 0; begin < weight.rows(); begin += step) {
    const int64_t rows = std::min(step, weight.rows() - begin);
    const Tensor slab = weight.slice_rows(begin, begin + rows);
    SweepBlock block{.factor = factor.lower,
                     .scales = backend.empty(DType::kF32, {placements.groups(), rows}),
                     .zero_points = backend.empty(DType::kF32, {placements.groups(), rows}),
                     .groups = groups,
                     .grid = placements.grid,
                     .decoded_type = placements.product_type(),
                     .codes = backend.empty(DType::kI8, {columns, rows})};
    block.weights = ops::gather_rows(backend, ops::transpose(backend, ops::to_float(backend, slab)),
                                     factor.order);
    block.corrections = ops::zeros(backend, DType::kF32, {columns, rows});
    backend.fill_zero(block.weights.slice_rows(0, factor.dead_columns));
    backend.tabulate(placements, begin, block.scales, block.zero_points);
    sweep(backend, block);
    backend.transpose(ops::gather_rows(backend, block.codes, position_of),
                      codes.slice_rows(begin, begin + rows));
  }
  return codes;
}

}  // namespace burnish
