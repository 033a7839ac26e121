#include "stats/columns.h"

#include "ops/ops.h"

namespace burnish {

void ColumnStats::add(Backend& backend, const Tensor& x) {
  const Tensor summary = ops::summarize_columns(backend, x).host();
  columns_.resize(x.columns());
  for (int64_t j = 0; j < x.columns(); ++j) {
    Column& column = columns_[j];
    column.least = std::min(column.least, summary.row<float>(kLeast)[j]);
    column.greatest = std::max(column.greatest, summary.row<float>(kGreatest)[j]);
    column.magnitudes += summary.row<float>(kMagnitudes)[j];
    column.squares += summary.row<float>(kSquares)[j];
  }
  tokens_ += x.rows();
}

std::vector<float> ColumnStats::spreads() const {
  std::vector<float> result;
  for (const Column& column : columns_) result.push_back(column.greatest - column.least);
  return result;
}

bool ColumnStats::finite() const {
  return std::all_of(columns_.begin(), columns_.end(),
                     [](const Column& column) { return std::isfinite(column.squares); });
}

std::vector<float> ColumnStats::means(double Column::*sum) const {
  std::vector<float> result;
  for (const Column& column : columns_) {
    result.push_back(static_cast<float>(column.*sum / static_cast<double>(tokens_)));
  }
  return result;
}

}  // namespace burnish
