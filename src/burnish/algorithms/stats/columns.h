#pragma once

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// What each column of a layer's inputs has been seen to hold.
class ColumnStats {
 public:
  /// `x` is F32 [tokens, features].
  void add(Backend& backend, const Tensor& x);
  /// Adds what the other ranks have seen.
  void merge(Ranks& ranks);

  /// The greatest value less the least.
  [[nodiscard]] std::vector<float> spreads() const;
  [[nodiscard]] std::vector<float> mean_magnitudes() const { return means(&Column::magnitudes); }
  [[nodiscard]] std::vector<float> mean_squares() const { return means(&Column::squares); }
  /// False if the inputs held a NaN or were too large to square.
  [[nodiscard]] bool finite() const;

 private:
  struct Column {
    float least = INFINITY;
    float greatest = -INFINITY;
    double magnitudes = 0;
    double squares = 0;

    Column& operator+=(const Column& other);
  };

  [[nodiscard]] std::vector<float> means(double Column::*sum) const;

  std::vector<Column> columns_;
  int64_t tokens_ = 0;
};

std::vector<float> mean_squares_of_rows(Backend& backend, const Tensor& x);

}  // namespace burnish
