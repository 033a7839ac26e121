#include "algorithms/stats/observer.h"

#include <utility>
#include "ops/ops.h"

namespace burnish {

void RangeStats::add(Backend& backend, const Tensor& x) {
  // Without a search, each channel's minimum and maximum are all that is needed.
  const Tensor values =
      observer_.search ? x : ops::summarize_columns(backend, x).slice_rows(kLeast, kGreatest + 1);
  const Tensor own = ops::search_ranges(backend, values, grid_, group_shape_,
                                        observer_.search.value_or(RangeSearch()), {})
                         .host();
  const double weight = observer_.averages ? static_cast<double>(x.rows()) : 1;
  for (int64_t i = 0; i < own.columns(); ++i) include(i, weight * own.row<float>(0)[i]);
  tokens_ += x.rows();
}

void RangeStats::merge(Ranks& ranks) {
  for (const std::vector<double>& ends : ranks.gather_lists(std::exchange(ends_, {}))) {
    for (size_t i = 0; i < ends.size(); ++i) include(i, ends[i]);
  }
  tokens_ = ranks.total(tokens_);
}

void RangeStats::include(size_t index, double end) {
  if (index == ends_.size()) ends_.push_back(0);
  if (observer_.averages) {
    ends_[index] += end;
  } else if (!(std::fabs(end) <= std::fabs(ends_[index]))) {
    ends_[index] = end;
  }
}

Tensor RangeStats::ranges() const {
  Tensor result(DType::kF32, {1, std::ssize(ends_)});
  const double count = observer_.averages ? static_cast<double>(tokens_) : 1;
  std::transform(ends_.begin(), ends_.end(), result.row<float>(0),
                 [&](double end) { return static_cast<float>(end / count); });
  return result;
}

}  // namespace burnish
