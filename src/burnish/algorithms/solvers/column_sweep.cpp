#include "algorithms/solvers/column_sweep.h"

#include <algorithm>

#include "base/error.h"
#include "base/permutation.h"
#include "base/threads.h"
#include "ops/ops.h"

namespace burnish {
namespace {

// Returns the weight transposed, in F32, with its columns in the factor's order.
Tensor by_position(Backend& backend, const Tensor& weight, const HessianFactor& factor) {
  return ops::gather_rows(backend, ops::transpose(backend, ops::to_float(backend, weight)),
                          factor.order);
}

// Only the CPU sweeps slabs in parallel. A GPU takes its calls from one thread.
void for_each_slab(int64_t count, WorkSizes sizes, const std::function<void(int64_t)>& body) {
  if (sizes.sweep_slabs > 1) return for_each_in_order(count, body);
  for (int64_t index = 0; index < count; ++index) body(index);
}

// Runs the sweep now, or queues it if the weight is small enough. `gather` is called when the sweep
// is done, to collect its results.
template <typename Sweep>
void run(Sweeper sweeper, const Tensor& weight, Sweep sweep, std::function<void()> gather) {
  if (sweeper.queue != nullptr && sweeper.queue->takes(weight)) {
    sweeper.queue->add(std::move(sweep));
    return sweeper.queue->then(std::move(gather));
  }
  run_sweeps(sweeper.backend, std::span<const Sweep>(&sweep, 1));
  sweep = {};
  gather();
}

// Sweeps each slab of rows and returns the codes. `common` holds the settings that all slabs share.
Tensor sweep_slabs(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                   RoundingSweep common) {
  Backend& backend = sweeper.backend;
  const QuantParams& params = common.params;
  const int64_t columns = weight.columns();
  BURNISH_ASSERT(std::ssize(factor.order) == columns);
  std::vector<int32_t> groups;
  for (const int32_t column : factor.order)
    groups.push_back(static_cast<int32_t>(column / params.group_shape.columns));
  common.groups = std::make_shared<const std::vector<int32_t>>(std::move(groups));
  common.block.groups = *common.groups;
  common.block.factor = factor.lower;
  common.block.grid = params.grid;
  common.block.decoded_type = params.product_type();
  const std::vector<int32_t> position_of = positions_in(factor.order);

  Tensor codes = backend.empty(DType::kI8, weight.shape());
  const WorkSizes sizes = backend.sizes();
  const int64_t slabs = ceil_div(weight.rows(), sizes.sweep_rows) * sizes.sweep_slabs;
  const int64_t step = round_up(ceil_div(weight.rows(), slabs), 64);
  const auto sweep_slab = [&](int64_t index) {
    RoundingSweep slab = common;
    const int64_t begin = slab.first_row = index * step;
    const int64_t rows = std::min(step, weight.rows() - begin);
    SweepBlock& block = slab.block;
    block.scales = backend.empty(DType::kF32, {params.groups(), rows});
    block.zero_points = backend.empty(DType::kF32, {params.groups(), rows});
    block.codes = backend.empty(DType::kI8, {columns, rows});
    block.weights = by_position(backend, weight.slice_rows(begin, begin + rows), factor);
    block.corrections = ops::zeros(backend, DType::kF32, {columns, rows});
    for (const int32_t dead : factor.dead)
      backend.fill_zero(block.weights.slice_rows(dead, dead + 1));
    if (!slab.trials) backend.tabulate(params, begin, block.scales, block.zero_points);
    const auto gather = [&backend, position_of, found = block.codes,
                         own = codes.slice_rows(begin, begin + rows)] {
      backend.transpose(ops::gather_rows(backend, found, position_of), own);
    };
    run(sweeper, weight, std::move(slab), gather);
  };
  for_each_slab(ceil_div(weight.rows(), step), sizes, sweep_slab);
  return codes;
}

}  // namespace

Tensor sweep_columns(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                     const QuantParams& params, bool keeps_zeros) {
  return sweep_slabs(sweeper, weight, factor,
                     {.block = {.keeps_zeros = keeps_zeros}, .params = params});
}

QuantizedWeight sweep_with_scale_search(Sweeper sweeper, const Tensor& weight,
                                        const HessianFactor& factor,
                                        const ScaleSearcher& searcher) {
  BURNISH_ASSERT(searcher.searches_in_sweep());
  const QuantParams params = searcher.allocate_params(sweeper.backend, weight.rows());
  return {sweep_slabs(sweeper, weight, factor, {.trials = searcher.trials(), .params = params}),
          params};
}

Tensor prune_columns(Sweeper sweeper, const Tensor& weight, const HessianFactor& factor,
                     const Sparsity& sparsity, int64_t slab_columns) {
  Backend& backend = sweeper.backend;
  PruningSweep sweep{{.weights = by_position(backend, weight, factor), .factor = factor.lower},
                     sparsity};
  PruneBlock& block = sweep.block;
  block.corrections = ops::zeros(backend, DType::kF32, block.weights.shape());
  block.values = backend.empty(DType::kF32, block.weights.shape());
  const int group = sparsity.structure.group;
  if (group > 0 && SweepBlock::kMaxColumns % group == 0) {
    block.structure = sparsity.structure;
  } else {
    sweep.slab_columns = group > 0 ? group : slab_columns;
  }
  Tensor pruned = backend.empty(weight.dtype(), weight.shape());
  const auto gather = [&backend, position_of = positions_in(factor.order), values = block.values,
                       pruned] {
    backend.transpose(
        ops::to_dense(backend, ops::gather_rows(backend, values, position_of), pruned.dtype()),
        pruned);
  };
  run(sweeper, weight, std::move(sweep), gather);
  return pruned;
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
