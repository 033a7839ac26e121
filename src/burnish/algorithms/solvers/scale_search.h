#pragma once

#include "backend/backend.h"

namespace burnish {

/// Chooses each part's scale among some that the format can store.
class ScaleSearcher {
 public:
  /// `covering` just cover the weight, and give the grid, the parts and any global scale.
  /// Scales may be negative only with `signs`.
  ScaleSearcher(const QuantParams& covering, DType dtype, int64_t columns, bool signs);

  /// False if a part has several rows. So many values leave nothing to luck, and `covering` stays.
  [[nodiscard]] bool searches() const { return covering_.part.rows == 1; }
  /// Whether a sweep can choose each group's scale as it gets there.
  [[nodiscard]] bool searches_in_sweep() const {
    return searches() && covering_.part.columns <= ScaleSearch::kMaxSwept;
  }
  [[nodiscard]] const ScaleTrials& trials() const { return trials_; }

  /// With room for the scales of so many rows.
  QuantParams unplaced(Backend& backend, int64_t rows) const;
  /// For F32 rows of the weight: all of them, unless it `searches`. `importance` weighs the errors
  /// of each column, and may be empty.
  QuantParams place(Backend& backend, const Tensor& rows, std::span<const float> importance) const;

 private:
  QuantParams covering_;
  ScaleTrials trials_;
};

}  // namespace burnish
