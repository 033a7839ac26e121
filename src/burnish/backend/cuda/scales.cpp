#include "backend/cuda/scales.h"

namespace burnish::cuda {
namespace {

Range search_whole(Call& call, const Tensor& x, const ErrorMetric& metric,
                   const RangeSearch& search) {
  const ScaleFormat format(metric.grid);
  const Range whole = range(call, x);
  Range best = whole;
  double least = INFINITY;
  for (int64_t k = 0; k < std::ssize(search.factors); ++k) {
    const Range candidate = search.candidate(whole, k, x.dtype());
    const double error = call.total(MeasureCandidateError{
        chunks_of<16>(x), call.in(x), metric, format.decode(format.min_max(candidate, x.dtype())),
        whole.magnitude()});
    if (error < least) best = candidate;
    least = std::min(least, error);
  }
  return best;
}

}  // namespace

bool is_per_tensor(const Tensor& x, GroupShape group_shape) {
  return x.rows() > 1 && element_count(group_shape.count_in(x.rows(), x.columns())) == 1;
}

GroupTeams group_teams(const Tensor& x, GroupShape group_shape) {
  const Shape count = group_shape.count_in(x.rows(), x.columns());
  const int64_t rows = std::min(group_shape.rows, x.rows());
  const Chunks<16> chunks(rows, std::min(group_shape.columns, x.columns()));
  return {Teams::sharing(element_count(count), chunks.count), Divisor(count[1]),
          static_cast<int>(rows), chunks};
}

Range range(Call& call, const Tensor& x) {
  return call.total(MeasureRange{chunks_of<8>(x), call.in(x)});
}

void min_max_params(Call& call, const Tensor& x, const QuantParams& out) {
  const bool whole = is_per_tensor(x, out.group_shape);
  const Tensor values = whole ? range_as_tensor(range(call, x), x.dtype()) : x;
  const GroupTeams tiling = group_teams(values, whole ? GroupShape() : out.group_shape);
  call.run(MinMaxParams{tiling, call.in(values), call.out(out)}, tiling.teams.blocks());
}

void search_ranges(Call& call, const Tensor& x, Grid grid, GroupShape group_shape,
                   const RangeSearch& search, std::span<const float> importance,
                   const Tensor& out) {
  const ErrorMetric metric{grid, search.norm, search.by_magnitude, call.in(importance)};
  if (is_per_tensor(x, group_shape)) {
    const Tensor ends =
        range_as_tensor(search_whole(call, call.reading(x), metric, search), x.dtype());
    return call.run(Gather{{1, ends.row_bytes()}, call.in(ends), nullptr, call.out(out)});
  }
  const GroupTeams tiling = group_teams(x, group_shape);
  call.run(SearchRanges{tiling, call.in(x), metric, call.in(std::span(search.factors)),
                        static_cast<int>(search.factors.size()), search.expand, call.out(out)},
           tiling.teams.blocks());
}

void search_scales(Call& call, const ScaleSearch& search, const QuantParams& out) {
  static_assert(ScaleTrials::kMaxCount <= kWarp);
  GroupTeams tiling = group_teams(search.weights, out.group_shape);
  tiling.teams = {tiling.teams.items, kWarp};
  call.run(SearchScales{tiling, search.trials, call.in(search.weights), call.in(search.importance),
                        call.in(search.corrections), call.in(search.factor), call.out(out)},
           tiling.teams.blocks());
}

}  // namespace burnish::cuda
