#include "stats/observer.h"

#include "ops/ops.h"

namespace burnish {

void RangeStats::add(Backend& backend, const Tensor& x) {
  // Without a search, the extremes of each column stand for all the tokens.
  const Tensor values =
      observer_.search ? x : ops::summarize_columns(backend, x).slice_rows(kLeast, kGreatest + 1);
  const Tensor own = ops::search_ranges(backend, values, grid_, part_,
                                        observer_.search.value_or(RangeSearch()), {})
                         .host();
  ends_.resize(own.columns());
  for (int64_t i = 0; i < own.columns(); ++i) {
    const double end = own.row<float>(0)[i];
    if (observer_.averages) {
      ends_[i] += end * static_cast<double>(x.rows());
    } else if (!(std::fabs(end) <= std::fabs(ends_[i]))) {
      ends_[i] = end;
    }
  }
  tokens_ += x.rows();
}

Tensor RangeStats::ranges() const {
  Tensor result(DType::kF32, {1, std::ssize(ends_)});
  const double count = observer_.averages ? static_cast<double>(tokens_) : 1;
  std::transform(ends_.begin(), ends_.end(), result.row<float>(0),
                 [&](double end) { return static_cast<float>(end / count); });
  return result;
}

}  // namespace burnish
