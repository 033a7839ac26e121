#pragma once

#include "backend/cuda/kernels/teams.h"
#include "backend/cuda/kernels/weights.h"

namespace burnish::cuda {

template <size_t N>
BURNISH_DEVICE Range range_of(const std::array<float, N>& values) {
  Range range;
  BURNISH_UNROLL
  for (const float value : values)
    range = {std::fmin(range.low, value), std::fmax(range.high, value)};
  return range;
}

/// The quantization group that a thread's team works on.
class GroupView {
 public:
  BURNISH_DEVICE GroupView(const GroupTeams& tiling, const Matrix& x)
      : member(tiling.teams),
        scale_row(tiling.groups.quotient(member.item)),
        group(tiling.groups.remainder(member.item)),
        tiling_(tiling),
        x_(x) {}

  /// Calls `visit(values, chunk)` for each of this thread's chunks.
  template <typename Visit>
  BURNISH_DEVICE void for_each_chunk(Visit visit) const {
    const int top = scale_row * tiling_.rows;
    const int left = group * tiling_.chunks.columns;
    const int count = std::min(tiling_.rows, x_.rows - top) * tiling_.chunks.per_row.value();
    for (int index = member.lane; index < count; index += tiling_.teams.lanes) {
      const Chunk own = tiling_.chunks[index];
      const int column = left + own.column;
      const Chunk chunk{top + own.row, column, std::min(own.size, x_.columns - column)};
      if (chunk.size > 0) visit(load<16>(x_, chunk), chunk);
    }
  }

  [[nodiscard]] BURNISH_DEVICE Range range() const {
    Range own;
    for_each_chunk([&](const Floats<16>& values, Chunk /*chunk*/) { own += range_of(values); });
    return team_total(own, tiling_.teams.lanes);
  }

  [[nodiscard]] BURNISH_DEVICE bool leads() const { return member.writes && member.lane == 0; }

  const Member member;
  const int scale_row;
  const int group;

 private:
  const GroupTeams& tiling_;
  const Matrix& x_;
};

BURNISH_DEVICE void run(const MinMaxParams& kernel) {
  const GroupView view(kernel.tiling, kernel.x);
  const Range range = view.range();
  if (view.leads())
    kernel.out.set(view.scale_row, view.group, kernel.out.format.min_max(range, kernel.x.dtype));
}

/// Returns a chunk's contribution to a candidate's error.
BURNISH_DEVICE float search_error(const ErrorMetric& metric, DType type, const Floats<16>& values,
                                  Chunk chunk, GroupParams group_params, float magnitude) {
  Floats<16> errors = with_constants(metric.grid, type, [&](Grid grid, DType dtype) {
    return map(values, [&](float value) {
      return std::fabs(
          grid.value_of(grid.nearest(value, group_params, dtype), group_params, dtype) - value);
    });
  });
  errors =
      metric.norm == 2
          ? map(errors, [](float error) { return error * error; })
          : map(errors, [&](float error) { return fast_exp2(metric.norm * fast_log2(error)); });
  if (metric.by_magnitude) {
    BURNISH_UNROLL
    for (int i = 0; i < 16; ++i)
      errors[i] *= std::sqrt(values[i] * values[i] + magnitude * magnitude);
  }
  if (metric.importance != nullptr) {
    const Floats<16> importance = read<16>(metric.importance + chunk.column, chunk.size);
    BURNISH_UNROLL
    for (int i = 0; i < 16; ++i) errors[i] *= importance[i];
  }
  float sum = 0;
  BURNISH_UNROLL
  for (int i = 0; i < 16; ++i) sum += i < chunk.size ? errors[i] : 0;
  return sum;
}

BURNISH_DEVICE void run(const SearchRanges& kernel) {
  const DType dtype = kernel.x.dtype;
  const ScaleFormat format(kernel.metric.grid);
  const GroupView view(kernel.tiling, kernel.x);
  const Range whole = view.range();
  Range best = whole;
  double least = INFINITY;
  for (int k = 0; k < kernel.factor_count; ++k) {
    const Range candidate = whole.scaled(kernel.expand, dtype).scaled(kernel.factors[k], dtype);
    const GroupParams group_params = format.decode(format.min_max(candidate, dtype));
    double error = 0;
    view.for_each_chunk([&](const Floats<16>& values, Chunk chunk) {
      error += search_error(kernel.metric, dtype, values, chunk, group_params, whole.magnitude());
    });
    error = team_total(error, kernel.tiling.teams.lanes);
    if (error < least) best = candidate;
    least = std::min(least, error);
  }
  if (view.leads())
    store(Floats<2>{best.low, best.high}, kernel.out, {view.scale_row, 2 * view.group, 2});
}

/// A reduction that keeps the first trial with the least error.
struct BestTrial {
  uint32_t error;  // The bits of a non-negative float, which sort in the float's order.
  int trial;

  BURNISH_DEVICE BestTrial& operator+=(BestTrial other) {
    if (other.error < error || (other.error == error && other.trial < trial)) *this = other;
    return *this;
  }
};

/// Returns the loss of a sweep over one row. Only 16 corrections fit in registers, so each run of
/// 16 columns first accumulates the errors of all the later columns.
BURNISH_DEVICE float swept_error(const SearchScales& kernel, int row, GroupParams group_params) {
  constexpr int kRun = 16;
  const int size = kernel.weights.columns;
  float errors[ScaleSearch::kMaxSwept];
  float loss = 0;
  for (int first = (size - 1) / kRun * kRun; first >= 0; first -= kRun) {
    const Chunk chunk{row, first, size - first};
    const Floats<kRun> values = read<kRun>(kernel.weights.at(chunk), chunk.size);
    Floats<kRun> corrections = read<kRun>(kernel.corrections.at(chunk), chunk.size);
    for (int later = size - 1; later >= first + kRun; --later) {
      const Floats<kRun> factors = read<kRun>(kernel.factor.row(later) + first, kRun);
      BURNISH_UNROLL
      for (int i = 0; i < kRun; ++i)
        corrections[i] = std::fma(errors[later], factors[i], corrections[i]);
    }
    BURNISH_UNROLL
    for (int j = kRun - 1; j >= 0; --j) {
      if (j >= chunk.size) continue;
      const float* factors = kernel.factor.row(first + j) + first;
      const auto step = kernel.trials.swept(group_params, values[j], corrections[j], factors[j]);
      loss += step.loss;
      errors[first + j] = step.error;
      BURNISH_UNROLL
      for (int i = 0; i < j; ++i) corrections[i] = std::fma(step.error, factors[i], corrections[i]);
    }
  }
  return loss;
}

BURNISH_DEVICE void run(const SearchScales& kernel) {
  const GroupView view(kernel.tiling, kernel.weights);
  const ScaleTrials& trials = kernel.trials;
  const Range range = view.range();
  const int size = kernel.tiling.chunks.columns;
  const int first = view.group * size;
  const float* values = kernel.weights.row(view.scale_row) + first;
  const int trial = std::min(view.member.lane, trials.count - 1);
  const float error =
      kernel.factor.defined()
          ? swept_error(kernel, view.scale_row, trials.format.decode(trials.stored(range, trial)))
          : trials.error(range, trial, values, size,
                         kernel.importance != nullptr ? kernel.importance + first : nullptr);
  const BestTrial best = team_total(BestTrial{std::bit_cast<uint32_t>(error), trial}, kWarp);
  if (view.leads()) kernel.out.set(view.scale_row, view.group, trials.stored(range, best.trial));
}

}  // namespace burnish::cuda
