#include "backend/cuda/scales.h"

namespace burnish::cuda {
namespace {

Range search_whole(Call& call, const Tensor& x, const Judge& judge, const RangeSearch& search) {
  const Range whole = range(call, x);
  Range best = whole;
  double least = INFINITY;
  for (int64_t k = 0; k < std::ssize(search.factors); ++k) {
    const Range candidate = search.candidate(whole, k, x.dtype());
    const double error =
        call.total(JudgeGroupParams{chunks_of<16>(x), call.in(x), judge,
                                    judge.grid.cover(candidate, x.dtype()), whole.magnitude()});
    if (error < least) best = candidate;
    least = std::min(least, error);
  }
  return best;
}

}  // namespace

bool is_one_part(const Tensor& x, GroupShape part) {
  return x.rows() > 1 && element_count(part.count_in(x.rows(), x.columns())) == 1;
}

Parts parts_of(const Tensor& x, GroupShape part) {
  const Shape count = part.count_in(x.rows(), x.columns());
  const int64_t rows = std::min(part.rows, x.rows());
  const Chunks<16> chunks(rows, std::min(part.columns, x.columns()));
  return {Teams::sharing(element_count(count), chunks.count), Divisor(count[1]),
          static_cast<int>(rows), chunks};
}

Range range(Call& call, const Tensor& x) {
  return call.total(MeasureRange{chunks_of<8>(x), call.in(x)});
}

void cover_ranges(Call& call, const Tensor& x, const QuantParams& out) {
  const bool whole = is_one_part(x, out.part);
  const Tensor values = whole ? ends_of(range(call, x), x.dtype()) : x;
  const Parts parts = parts_of(values, whole ? GroupShape() : out.part);
  call.run(CoverRanges{parts, call.in(values), call.out(out)}, parts.teams.blocks());
}

void search_ranges(Call& call, const Tensor& x, Grid grid, GroupShape part,
                   const RangeSearch& search, std::span<const float> importance,
                   const Tensor& out) {
  const Judge judge{grid, search.norm, search.by_magnitude, call.in(importance)};
  if (is_one_part(x, part)) {
    const Tensor ends = ends_of(search_whole(call, call.reading(x), judge, search), x.dtype());
    return call.run(Gather{{1, ends.row_bytes()}, call.in(ends), nullptr, call.out(out)});
  }
  const Parts parts = parts_of(x, part);
  call.run(SearchRanges{parts, call.in(x), judge, call.in(std::span(search.factors)),
                        static_cast<int>(search.factors.size()), search.expand, call.out(out)},
           parts.teams.blocks());
}

void search_scales(Call& call, const ScaleSearch& search, const QuantParams& out) {
  static_assert(ScaleTrials::kMaxCount <= kWarp);
  Parts parts = parts_of(search.weights, out.part);
  parts.teams = {parts.teams.items, kWarp};
  call.run(SearchScales{parts, search.trials, call.in(search.weights), call.in(search.importance),
                        call.in(search.corrections), call.in(search.factor), call.out(out)},
           parts.teams.blocks());
}

}  // namespace burnish::cuda
