#pragma once

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// Running statistics of each input channel of a layer.
class ColumnStats {
 public:
  /// `x` is F32 [tokens, features].
  void add(Backend& backend, const Tensor& x);
  /// Combines the statistics of all ranks.
  void merge(Ranks& ranks);

  /// Returns max - min for each channel.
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
