#include "solvers/column_sweep.h"

#include <algorithm>

#include "base/error.h"
#include "base/permutation.h"
#include "base/threads.h"
#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

// The positions [begin, end) of a SweepBlock or a PruneBlock, but for its result.
template <typename Block>
Block part_of(Block block, int64_t begin, int64_t end) {
  block.weights = block.weights.slice_rows(begin, end);
  block.corrections = block.corrections.slice_rows(begin, end);
  block.factor = block.factor.slice_rows(begin, end).slice_columns(begin, end);
  return block;
}

// Calls `settle(begin, end)` on runs of up to `unit` positions, from the last, and passes their
// errors on. Halving leaves all but a sliver of the arithmetic to a few large products.
template <typename Block, typename Settle>
void sweep(Backend& backend, const Block& block, int64_t begin, int64_t end, int64_t unit,
           const Settle& settle) {
  if (end - begin <= unit) return settle(begin, end);
  const int64_t middle = end - std::max<int64_t>((end - begin) / unit / 2, 1) * unit;
  sweep(backend, block, middle, end, unit, settle);
  backend.gemm(block.factor.slice_rows(middle, end).slice_columns(begin, middle),
               block.weights.slice_rows(middle, end), {.transpose_a = true, .accumulate = true},
               block.corrections.slice_rows(begin, middle));
  sweep(backend, block, begin, middle, unit, settle);
}

// In F32, with a row for each position.
Tensor by_position(Backend& backend, const Tensor& weight, const HessianFactor& factor) {
  return ops::gather_rows(backend, ops::transpose(backend, ops::to_float(backend, weight)),
                          factor.order);
}

PruneBlock pruning_part(const PruneBlock& block, int64_t begin, int64_t end) {
  PruneBlock part = part_of(block, begin, end);
  if (block.kept.defined()) part.kept = block.kept.slice_rows(begin, end);
  part.values = block.values.slice_rows(begin, end);
  return part;
}

void prune(Backend& backend, const PruneBlock& block) {
  sweep(
      backend, block, 0, block.weights.rows(), SweepBlock::kMaxColumns,
      [&](int64_t begin, int64_t end) { backend.sparse().prune(pruning_part(block, begin, end)); });
}

// Chooses the slab's mask first, from the values that its weights would have if all were kept.
void prune_slab(Backend& backend, PruneBlock slab, const Sparsity& sparsity) {
  PruneBlock trial = slab;
  trial.weights = ops::copy(backend, slab.weights);
  trial.corrections = ops::copy(backend, slab.corrections);
  prune(backend, trial);
  const Tensor scores = ops::scale(backend, slab.values, backend.diagonal(slab.factor), {});
  const auto [removed, group] = sparsity.structure;
  slab.kept = group > 0 ? ops::keep_largest(backend, scores, {group, 1}, group - removed)
                        : ops::keep_largest(backend, scores, {},
                                            sparsity.kept_of(element_count(scores.shape())));
  prune(backend, slab);
}

// Chooses the scales of the one group that a block is. Its rows start at `first_row` of `all`.
void place_group(Backend& backend, const SweepBlock& block, const ScaleTrials& trials,
                 const Placements& all, int64_t first_row) {
  const int64_t group = block.groups[0];
  Placements own = all;
  for (Tensor* table : {&own.scales, &own.zero_points}) {
    if (!table->defined()) continue;
    *table = table->slice_rows(first_row, first_row + block.weights.columns())
                 .slice_columns(group, group + 1);
  }
  backend.search_scales({.trials = trials,
                         .weights = ops::transpose(backend, block.weights),
                         .corrections = ops::transpose(backend, block.corrections),
                         .factor = block.factor},
                        own);
  backend.tabulate(own, 0, block.scales.slice_rows(group, group + 1),
                   block.zero_points.slice_rows(group, group + 1));
}

SweepBlock rounding_part(const SweepBlock& block, int64_t begin, int64_t end) {
  SweepBlock part = part_of(block, begin, end);
  part.groups = block.groups.subspan(begin, end - begin);
  part.codes = block.codes.slice_rows(begin, end);
  return part;
}

void round(Backend& backend, const SweepBlock& block) {
  sweep(backend, block, 0, block.weights.rows(), SweepBlock::kMaxColumns,
        [&](int64_t begin, int64_t end) { backend.sweep(rounding_part(block, begin, end)); });
}

// A device takes its calls from one thread.
void for_each_slab(int64_t count, WorkSizes sizes, const std::function<void(int64_t)>& body) {
  if (sizes.sweep_slabs > 1) return for_each_in_order(count, body);
  for (int64_t index = 0; index < count; ++index) body(index);
}

// Has `settle(block, first_row)` round each slab of rows, and returns all their codes.
template <typename Settle>
Tensor sweep_slabs(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                   const Placements& placements, const Settle& settle) {
  const int64_t columns = weight.columns();
  BURNISH_ASSERT(std::ssize(factor.order) == columns);
  std::vector<int32_t> groups;
  for (const int32_t column : factor.order)
    groups.push_back(static_cast<int32_t>(column / placements.part.columns));
  const std::vector<int32_t> position_of = positions_in(factor.order);

  Tensor codes = backend.empty(DType::kI8, weight.shape());
  const WorkSizes sizes = backend.sizes();
  const int64_t slabs = ceil_div(weight.rows(), sizes.sweep_rows) * sizes.sweep_slabs;
  const int64_t step = round_up(ceil_div(weight.rows(), slabs), 64);
  const auto sweep_slab = [&](int64_t index) {
    const int64_t begin = index * step;
    const int64_t rows = std::min(step, weight.rows() - begin);
    const Tensor slab = weight.slice_rows(begin, begin + rows);
    SweepBlock block{.factor = factor.lower,
                     .scales = backend.empty(DType::kF32, {placements.groups(), rows}),
                     .zero_points = backend.empty(DType::kF32, {placements.groups(), rows}),
                     .groups = groups,
                     .grid = placements.grid,
                     .decoded_type = placements.product_type(),
                     .codes = backend.empty(DType::kI8, {columns, rows})};
    block.weights = by_position(backend, slab, factor);
    block.corrections = ops::zeros(backend, DType::kF32, {columns, rows});
    for (const int32_t dead : factor.dead)
      backend.fill_zero(block.weights.slice_rows(dead, dead + 1));
    settle(block, begin);
    backend.transpose(ops::gather_rows(backend, block.codes, position_of),
                      codes.slice_rows(begin, begin + rows));
  };
  for_each_slab(ceil_div(weight.rows(), step), sizes, sweep_slab);
  return codes;
}

}  // namespace

Tensor sweep_columns(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                     const Placements& placements, bool keeps_zeros) {
  return sweep_slabs(backend, weight, factor, placements, [&](SweepBlock block, int64_t first_row) {
    block.keeps_zeros = keeps_zeros;
    backend.tabulate(placements, first_row, block.scales, block.zero_points);
    round(backend, block);
  });
}

QuantizedWeight sweep_and_place(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                                const ScaleSearcher& searcher) {
  BURNISH_ASSERT(searcher.searches_in_sweep());
  const Placements placements = searcher.unplaced(backend, weight.rows());
  const auto settle = [&](const SweepBlock& block, int64_t first_row) {
    sweep(backend, block, 0, weight.columns(), placements.part.columns,
          [&](int64_t begin, int64_t end) {
            const SweepBlock group = rounding_part(block, begin, end);
            place_group(backend, group, searcher.trials(), placements, first_row);
            round(backend, group);
          });
  };
  return {sweep_slabs(backend, weight, factor, placements, settle), placements};
}

Tensor prune_columns(Backend& backend, const Tensor& weight, const HessianFactor& factor,
                     const Sparsity& sparsity, int64_t slab_columns) {
  PruneBlock block{.weights = by_position(backend, weight, factor), .factor = factor.lower};
  block.corrections = ops::zeros(backend, DType::kF32, block.weights.shape());
  block.values = backend.empty(DType::kF32, block.weights.shape());
  const int group = sparsity.structure.group;
  if (group > 0 && SweepBlock::kMaxColumns % group == 0) {
    block.structure = sparsity.structure;
    prune(backend, block);
  } else {
    sweep(backend, block, 0, weight.columns(), group > 0 ? group : slab_columns,
          [&](int64_t begin, int64_t end) {
            prune_slab(backend, pruning_part(block, begin, end), sparsity);
          });
  }
  block = {.values = block.values};
  return ops::transpose(backend,
                        ops::gather_rows(backend, block.values, positions_in(factor.order)));
}

std::optional<HessianFactor> factor_or_damp(Backend& backend, const Hessian& hessian,
                                            const SweepOptions& options, const std::string& name,
                                            Log& log) {
  const auto [asked, active_first] = options;
  std::vector<double> steps = {0.01, 0.1, 1};
  std::erase_if(steps, [least = asked](double step) { return step <= least; });
  steps.insert(steps.begin(), asked);
  for (const double damping : steps) {
    std::optional<HessianFactor> factor = hessian.factor(backend, damping, active_first);
    if (!factor) continue;
    if (damping > asked)
      log.warn("{}: the Hessian needed a damping of {}, not {}.", name, damping, asked);
    return factor;
  }
  return std::nullopt;
}

}  // namespace burnish
