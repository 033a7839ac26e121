#pragma once

#include <optional>

#include "backend/backend.h"
#include "execution/ranks.h"

namespace burnish {

/// How the range for a scale is chosen. The default is min-max.
struct Observer {
  std::optional<RangeSearch> search;
  /// For weights: whether each error is weighted by its input channel's mean square.
  bool weighs_columns = false;
  /// For activations: whether to use the mean of the sequences' ranges, weighted by their tokens.
  /// This replaces llm-compressor's moving average, and does not depend on the order of the
  /// sequences.
  bool averages = false;

  bool operator==(const Observer&) const = default;
};

/// The observed ranges of an activation, one for each group of `group_shape.columns` channels.
class RangeStats {
 public:
  RangeStats(Observer observer, Grid grid, GroupShape group_shape)
      : observer_(std::move(observer)), grid_(grid), group_shape_(group_shape) {}

  /// `x` is one whole sequence, F32 [tokens, features].
  void add(Backend& backend, const Tensor& x);
  /// Combines the ranges of all ranks.
  void merge(Ranks& ranks);
  [[nodiscard]] bool empty() const { return tokens_ == 0; }

  /// Returns F32 [1, 2 * groups], with each group's low end followed by its high end.
  [[nodiscard]] Tensor ranges() const;

 private:
  void include(size_t index, double end);

  Observer observer_;
  Grid grid_;
  GroupShape group_shape_;
  std::vector<double> ends_;
  int64_t tokens_ = 0;
};

}  // namespace burnish
