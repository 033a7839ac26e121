#pragma once

#include "backend/backend.h"

namespace burnish {

/// Chooses each group's scale from candidates that the format can store.
class ScaleSearcher {
 public:
  /// `min_max` holds the weight's min-max parameters, which give the grid, the group shape and any
  /// global scale. Scales may be negative only with `signs`.
  ScaleSearcher(const QuantParams& min_max, DType dtype, int64_t columns, bool signs);

  /// False if a group spans several rows. Such large groups gain nothing from a search, and keep
  /// their min-max scales.
  [[nodiscard]] bool searches() const { return min_max_.group_shape.rows == 1; }
  /// Whether a column sweep can choose each group's scale when it reaches the group.
  [[nodiscard]] bool searches_in_sweep() const {
    return searches() && min_max_.group_shape.columns <= ScaleSearch::kMaxSwept;
  }
  [[nodiscard]] const ScaleTrials& trials() const { return trials_; }

  /// Returns parameters with uninitialised scales and zero points for `rows` rows.
  QuantParams allocate_params(Backend& backend, int64_t rows) const;
  /// Returns the best scales for some F32 rows of the weight. Unless `searches()`, `rows` must be
  /// the whole weight. `importance` weights the error of each column, and may be empty.
  QuantParams search(Backend& backend, const Tensor& rows, std::span<const float> importance) const;

 private:
  QuantParams min_max_;
  ScaleTrials trials_;
};

}  // namespace burnish
