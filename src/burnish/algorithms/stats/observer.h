#pragma once

#include <optional>

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// How the range that a scale covers is chosen. The default is from the least to the greatest.
struct Observer {
  std::optional<RangeSearch> search;
  bool weighs_columns = false;  // For weights: an error counts by its input's mean square.
  /// For activations: the mean, over tokens, of their sequence's own range. It stands for
  /// llm-compressor's moving average, but does not depend on the order of the sequences.
  bool averages = false;

  bool operator==(const Observer&) const = default;
};

/// The ranges of an activation, for each run of `part.columns` columns.
class RangeStats {
 public:
  RangeStats(Observer observer, Grid grid, GroupShape part)
      : observer_(std::move(observer)), grid_(grid), part_(part) {}

  /// `x` is one whole sequence, F32 [tokens, features].
  void add(Backend& backend, const Tensor& x);
  /// Adds what the other ranks have seen.
  void merge(Ranks& ranks);
  [[nodiscard]] bool empty() const { return tokens_ == 0; }

  /// F32 [1, 2 * parts]: each one's low and high end.
  [[nodiscard]] Tensor ranges() const;

 private:
  void include(size_t index, double end);

  Observer observer_;
  Grid grid_;
  GroupShape part_;
  std::vector<double> ends_;
  int64_t tokens_ = 0;
};

}  // namespace burnish
