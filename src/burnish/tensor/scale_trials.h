#pragma once

// The candidate scales that a search tries for one group. All back ends share this code.

#include <array>

#include "tensor/scale_format.h"

namespace burnish {

/// Each trial is a multiple of the group's min-max scale. The trial scale is rounded to one that
/// the format can store before it is evaluated, and values are divided by it in float32.
struct ScaleTrials {
  static constexpr int kMaxCount = 32;

  ScaleFormat format;
  DType dtype = DType::kF32;  // The layer's weight type.
  /// Allows negative scales. A symmetric integer grid has one more point below zero than above, and
  /// the base scale then takes the sign that maps the larger end of the range to that point.
  bool signs = false;
  /// Without calibration data, the error of a group's largest value is weighted by 1 +
  /// outlier_emphasis², and the error of a small value by 1.
  float outlier_emphasis = 0;
  int count = 0;
  /// The multiples to try. On an asymmetric grid, even and odd trials take the zero points just
  /// below and just above the one that would centre the range.
  std::array<float, kMaxCount> factors{};

  /// Returns the scale that the factors multiply.
  [[nodiscard]] BURNISH_SHARED float base(Range range) const {
    const Grid& grid = format.grid;
    float scale = greater(range.low / grid.min(), range.high / grid.max());
    if (!grid.symmetric) {
      scale = (range.high - range.low) / (grid.max() - grid.min());
    } else if (signs) {
      scale = (range.high < -range.low ? range.low : range.high) / grid.min();
    }
    return format.search_base(range, scale, dtype);
  }

  /// Returns a trial's scale and zero point.
  [[nodiscard]] BURNISH_SHARED StoredParams stored(Range range, int trial) const {
    const float scale = format.nearest_scale(base(range) * factors[trial], dtype);
    if (format.grid.symmetric) return {scale};
    return {scale, format.zero_beside(-0.5F - (range.low + range.high) / 2 / scale, trial % 2)};
  }

  [[nodiscard]] BURNISH_SHARED static float emphasis(float value, float gain) {
    return 1 + value * gain * (value * gain);
  }
  [[nodiscard]] BURNISH_SHARED float emphasis_gain(Range range) const {
    return outlier_emphasis / greater(range.magnitude(), 0x1p-100F);
  }

  /// Returns one trial's squared error on a group, up to a factor that all the trials share. Column
  /// j is weighted by `importance[j]`, or by `emphasis` if `importance` is null.
  [[nodiscard]] BURNISH_SHARED float error(Range range, int trial, const float* values, int size,
                                           const float* importance) const {
    const StoredParams tried = stored(range, trial);
    const float reciprocal = format.reciprocal(tried);
    const float zero = format.decode(tried).zero;
    const float gain = emphasis_gain(range);
    float sum = 0;
    for (int j = 0; j < size; ++j) {
      const float residual = rounding_error(values[j] * reciprocal + zero);
      sum +=
          residual * residual * (importance != nullptr ? importance[j] : emphasis(values[j], gain));
    }
    const float unit = tried.scale / base(range);
    return sum * (unit * unit);
  }

  /// The result of rounding one column in a sweep: the added loss, and the error to propagate.
  struct Step {
    float loss;
    float error;
  };
  [[nodiscard]] BURNISH_SHARED Step swept(GroupParams tried, float value, float correction,
                                          float pivot) const {
    const float shift = correction / pivot;
    const float residual = rounding_error((value + shift) / tried.scale + tried.zero) * tried.scale;
    return {residual * pivot * (residual * pivot), residual - shift};
  }

 private:
  [[nodiscard]] BURNISH_SHARED float rounding_error(float steps) const {
    return steps - format.grid.nearest(steps, {}, DType::kF32);
  }
};

}  // namespace burnish
