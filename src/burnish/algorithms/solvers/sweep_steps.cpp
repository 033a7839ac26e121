#include "algorithms/solvers/sweep_steps.h"

#include "ops/ops.h"
#include "ops/sparse.h"

namespace burnish {
namespace {

template <typename Block>
using Blocks = std::vector<Block>;

template <typename Sweep>
auto blocks_of(std::span<const Sweep> sweeps) {
  Blocks<decltype(Sweep::block)> blocks;
  for (const Sweep& sweep : sweeps) blocks.push_back(sweep.block);
  return blocks;
}

// Returns the positions [begin, end) of each SweepBlock or PruneBlock.
template <typename Block>
Blocks<Block> slices_of(Blocks<Block> blocks, int64_t begin, int64_t end) {
  const auto cut = [&](Tensor& x) { x = x.slice_rows(begin, end); };
  for (Block& block : blocks) {
    cut(block.weights);
    cut(block.corrections);
    block.factor = block.factor.slice_rows(begin, end).slice_columns(begin, end);
    if constexpr (std::is_same_v<Block, SweepBlock>) {
      block.groups = block.groups.subspan(begin, end - begin);
      cut(block.codes);
    } else {
      if (block.kept.defined()) cut(block.kept);
      cut(block.values);
    }
  }
  return blocks;
}

// Calls `solve(slices)` on runs of up to `unit` positions, from last to first, and propagates
// their errors. Recursive halving puts nearly all the arithmetic in a few large matrix products.
template <typename Block, typename Solve>
void sweep(Backend& backend, const Blocks<Block>& blocks, int64_t begin, int64_t end, int64_t unit,
           const Solve& solve) {
  if (end - begin <= unit) return solve(slices_of(blocks, begin, end));
  const int64_t middle = end - std::max<int64_t>((end - begin) / unit / 2, 1) * unit;
  sweep(backend, blocks, middle, end, unit, solve);
  std::vector<Product> products;
  for (const Block& block : blocks) {
    products.push_back({block.factor.slice_rows(middle, end).slice_columns(begin, middle),
                        block.weights.slice_rows(middle, end),
                        block.corrections.slice_rows(begin, middle)});
  }
  backend.gemm_each(products, {.transpose_a = true, .accumulate = true});
  sweep(backend, blocks, begin, middle, unit, solve);
}

template <typename Block, typename Solve>
void sweep(Backend& backend, const Blocks<Block>& blocks, int64_t unit, const Solve& solve) {
  sweep(backend, blocks, 0, blocks[0].weights.rows(), unit, solve);
}

void round(Backend& backend, const Blocks<SweepBlock>& blocks) {
  sweep(backend, blocks, SweepBlock::kMaxColumns,
        [&](const Blocks<SweepBlock>& slices) { backend.sweep(slices); });
}

void prune(Backend& backend, const Blocks<PruneBlock>& blocks) {
  sweep(backend, blocks, SweepBlock::kMaxColumns,
        [&](const Blocks<PruneBlock>& slices) { backend.sparse().prune(slices); });
}

// Chooses the scales of a block that holds exactly one group of columns.
void search_group_scales(Backend& backend, const SweepBlock& block, const RoundingSweep& whole) {
  const int64_t group = block.groups[0];
  QuantParams own = whole.params;
  for (Tensor* table : {&own.scales, &own.zero_points}) {
    if (!table->defined()) continue;
    *table = table->slice_rows(whole.first_row, whole.first_row + block.weights.columns())
                 .slice_columns(group, group + 1);
  }
  backend.search_scales({.trials = *whole.trials,
                         .weights = ops::transpose(backend, block.weights),
                         .corrections = ops::transpose(backend, block.corrections),
                         .factor = block.factor},
                        own);
  backend.tabulate(own, 0, block.scales.slice_rows(group, group + 1),
                   block.zero_points.slice_rows(group, group + 1));
}

// Chooses each slab's mask from the values that its weights would have if all were kept.
void mask_slabs(Backend& backend, Blocks<PruneBlock>& slabs, std::span<const PruningSweep> wholes) {
  Blocks<PruneBlock> trials = slabs;
  for (PruneBlock& trial : trials) {
    trial.weights = ops::copy(backend, trial.weights);
    trial.corrections = ops::copy(backend, trial.corrections);
  }
  prune(backend, trials);
  for (size_t i = 0; i < slabs.size(); ++i) {
    PruneBlock& slab = slabs[i];
    const Sparsity& sparsity = wholes[i].sparsity;
    const Tensor scores = ops::scale(backend, slab.values, backend.diagonal(slab.factor), {});
    const auto [removed, group] = sparsity.structure;
    slab.kept = group > 0 ? ops::keep_largest(backend, scores, {group, 1}, group - removed)
                          : ops::keep_largest(backend, scores, {},
                                              sparsity.kept_of(element_count(scores.shape())));
  }
}

}  // namespace

void run_sweeps(Backend& backend, std::span<const RoundingSweep> sweeps) {
  if (!sweeps[0].trials) return round(backend, blocks_of(sweeps));
  sweep(backend, blocks_of(sweeps), sweeps[0].group_columns(),
        [&](const Blocks<SweepBlock>& groups) {
          for (size_t i = 0; i < groups.size(); ++i)
            search_group_scales(backend, groups[i], sweeps[i]);
          round(backend, groups);
        });
}

void run_sweeps(Backend& backend, std::span<const PruningSweep> sweeps) {
  if (sweeps[0].slab_columns == 0) return prune(backend, blocks_of(sweeps));
  sweep(backend, blocks_of(sweeps), sweeps[0].slab_columns, [&](Blocks<PruneBlock> slabs) {
    mask_slabs(backend, slabs, sweeps);
    prune(backend, slabs);
  });
}

void SweepQueue::add(RoundingSweep sweep) {
  const Tensor weights = sweep.block.weights;
  elements_ += elements_of(weights.columns(), weights.rows());
  rounding_[{weights.rows(), weights.columns(), sweep.group_columns()}].push_back(std::move(sweep));
}

void SweepQueue::add(PruningSweep sweep) {
  const Tensor weights = sweep.block.weights;
  elements_ += elements_of(weights.columns(), weights.rows());
  pruning_[{weights.rows(), weights.columns(), sweep.slab_columns}].push_back(std::move(sweep));
}

void SweepQueue::then(std::function<void()> use) {
  uses_.push_back(std::move(use));
  if (elements_ == 0 || elements_ >= sizes_.queued_elements) finish();
}

void SweepQueue::finish() {
  for (const auto& [shape, sweeps] : std::exchange(rounding_, {})) run_sweeps(backend_, sweeps);
  for (const auto& [shape, sweeps] : std::exchange(pruning_, {})) run_sweeps(backend_, sweeps);
  elements_ = 0;
  for (const std::function<void()>& use : std::exchange(uses_, {})) use();
}

}  // namespace burnish
