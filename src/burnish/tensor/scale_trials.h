#pragma once

// The candidate scales that a search tries for one group. All back ends share this code.

#include <array>

#include "tensor/grid.h"

namespace burnish {

/// Each trial is a multiple of the group's min-max scale. The trial scale is rounded to its storage
/// type before it is evaluated, and values are divided by it in float32.
struct ScaleTrials {
  static constexpr int kMaxCount = 32;

  Grid grid;
  DType dtype = DType::kF32;  // The layer's weight type.
  float global_scale = 1;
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

  /// Returns the scale that the factors multiply. It is large enough that no product underflows.
  [[nodiscard]] BURNISH_SHARED float base(Range range) const {
    float scale = greater(range.low / grid.min(), range.high / grid.max());
    if (grid.scaling == Scaling::kPowerOfTwo) {
      scale = binade_of(range.magnitude()) / binade_of(grid.max());
    } else if (!grid.symmetric) {
      scale = (range.high - range.low) / (grid.max() - grid.min());
    } else if (signs) {
      scale = (range.high < -range.low ? range.low : range.high) / grid.min();
    }
    if (scale == 0) return epsilon_of(dtype);
    const bool narrow = grid.scale_type(dtype) == DType::kF16;
    return std::copysign(greater(std::fabs(scale * global_scale), narrow ? 0x1p-22F : 0x1p-100F),
                         scale);
  }

  /// Returns a trial's scale and zero point, in the form that Grid::store takes.
  [[nodiscard]] BURNISH_SHARED GroupParams stored(Range range, int trial) const {
    const float wanted = base(range) * factors[trial];
    if (grid.scaling == Scaling::kPowerOfTwo) return {wanted};
    if (grid.scaling == Scaling::kNested)
      return {greater(kE4M3.round(wanted), Grid::kMinNestedWeightScale)};
    const float scale = round_scale(dtype, wanted);
    if (grid.symmetric) return {scale};
    const float below = std::floor(-0.5F - (range.low + range.high) / 2 / scale);
    return {scale, lesser(greater(below + static_cast<float>(trial % 2), grid.min()), grid.max())};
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
    const GroupParams group_params = stored(range, trial);
    const float reciprocal = global_scale / group_params.scale;
    const float gain = emphasis_gain(range);
    float sum = 0;
    for (int j = 0; j < size; ++j) {
      const float residual = rounding_error(values[j] * reciprocal + group_params.zero);
      sum +=
          residual * residual * (importance != nullptr ? importance[j] : emphasis(values[j], gain));
    }
    const float unit = group_params.scale / base(range);
    return sum * (unit * unit);
  }

  /// The result of rounding one column in a sweep: the added loss, and the error to propagate.
  struct Step {
    float loss;
    float error;
  };
  [[nodiscard]] BURNISH_SHARED Step swept(GroupParams stored, float value, float correction,
                                          float pivot) const {
    const float unit = stored.scale / global_scale;
    const float shift = correction / pivot;
    const float residual = rounding_error((value + shift) / unit + stored.zero) * unit;
    return {residual * pivot * (residual * pivot), residual - shift};
  }

 private:
  [[nodiscard]] BURNISH_SHARED static float binade_of(float x) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7f800000);
  }

  [[nodiscard]] BURNISH_SHARED float rounding_error(float steps) const {
    return steps - grid.nearest(steps, {}, DType::kF32);
  }
};

}  // namespace burnish
