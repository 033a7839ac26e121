#pragma once

// Spreads tasks, such as the rows of a matrix, over threads.

#include "base/threads.h"
#include "tensor/tensor.h"

namespace burnish::cpu {

/// Calls `visit(index)` for each index below `count`. `grain` is as in `parallel_for`.
template <typename Visit>
void for_each_index(int64_t count, int64_t grain, Visit visit) {
  parallel_for(count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(i);
  });
}

template <typename Visit>
void for_each_row(const Tensor& x, Visit visit) {
  for_each_index(x.rows(), grain_for(x.columns()), visit);
}

/// Returns the sum of `measure(row)`. Rows are added in order, so the sum is deterministic.
template <typename Measure>
auto sum_rows(int64_t rows, int64_t columns, Measure measure) {
  std::vector<decltype(measure(0))> parts(rows);
  for_each_index(rows, grain_for(columns), [&](int64_t i) { parts[i] = measure(i); });
  decltype(measure(0)) total{};
  for (const auto& part : parts) total += part;
  return total;
}

template <typename T = float>
T* row_or_null(const Tensor& x, int64_t row) {
  return x.defined() ? x.row<T>(row) : nullptr;
}

}  // namespace burnish::cpu
