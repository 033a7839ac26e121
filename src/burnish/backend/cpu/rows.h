#pragma once

// Spreads the rows of a matrix over threads.

#include "base/threads.h"
#include "tensor/tensor.h"

namespace burnish::cpu {

template <typename Visit>
void for_each_row(const Tensor& x, Visit visit) {
  parallel_for(x.rows(), grain_for(x.columns()), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) visit(i);
  });
}

/// Returns the sum of `measure(row)`. Rows are added in order, so the sum is deterministic.
template <typename Measure>
auto sum_rows(int64_t rows, int64_t columns, Measure measure) {
  std::vector<decltype(measure(0))> parts(rows);
  parallel_for(rows, grain_for(columns), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) parts[i] = measure(i);
  });
  decltype(measure(0)) total{};
  for (const auto& part : parts) total += part;
  return total;
}

template <typename T = float>
T* row_or_null(const Tensor& x, int64_t row) {
  return x.defined() ? x.row<T>(row) : nullptr;
}

}  // namespace burnish::cpu
