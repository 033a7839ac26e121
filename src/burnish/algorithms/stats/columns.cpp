#include "algorithms/stats/columns.h"

#include "ops/ops.h"

namespace burnish {

void ColumnStats::add(Backend& backend, const Tensor& x) {
  const Tensor summary = ops::summarize_columns(backend, x).host();
  columns_.resize(x.columns());
  for (int64_t j = 0; j < x.columns(); ++j) {
    columns_[j] += {summary.row<float>(kLeast)[j], summary.row<float>(kGreatest)[j],
                    summary.row<float>(kMagnitudes)[j], summary.row<float>(kSquares)[j]};
  }
  tokens_ += x.rows();
}

ColumnStats::Column& ColumnStats::Column::operator+=(const Column& other) {
  return *this = {std::min(least, other.least), std::max(greatest, other.greatest),
                  magnitudes + other.magnitudes, squares + other.squares};
}

void ColumnStats::merge(Ranks& ranks) {
  columns_ = ranks.totals(columns_);
  tokens_ = ranks.total(tokens_);
}

std::vector<float> ColumnStats::spreads() const {
  return map_to_vector(columns_,
                       [](const Column& column) { return column.greatest - column.least; });
}

bool ColumnStats::finite() const {
  return std::ranges::all_of(columns_,
                             [](const Column& column) { return std::isfinite(column.squares); });
}

std::vector<float> ColumnStats::means(double Column::*sum) const {
  return map_to_vector(columns_, [&](const Column& column) {
    return static_cast<float>(column.*sum / static_cast<double>(tokens_));
  });
}

std::vector<float> mean_squares_of_rows(Backend& backend, const Tensor& x) {
  ColumnStats rows;
  rows.add(backend, ops::transpose(backend, x));
  return rows.mean_squares();
}

}  // namespace burnish
