#pragma once

// The scales that a search tries for one part of a matrix, on every back end.

#include <array>

#include "tensor/grid.h"

namespace burnish {

/// Multiples of the scale that just covers a range. Each is rounded to the type that it will be
/// stored in before it is tried, and values are divided by it in float32.
struct ScaleTrials {
  static constexpr int kMaxCount = 32;

  Grid grid;
  DType dtype = DType::kF32;  // Of the layer.
  float global_scale = 1;
  /// Symmetric integers have one more point below zero than above. With this, the scale that the
  /// factors multiply has the sign that puts the range's far end there.
  bool signs = false;
  /// With no data to go by, the error of a part's largest value counts 1 + stress² times as much as
  /// that of a small one.
  float stress = 0;
  int count = 0;
  /// With zero points, neighbours are tried on either side of the range's middle.
  std::array<float, kMaxCount> factors{};

  /// What the factors multiply. It is far enough from zero that no product vanishes.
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

  /// As Grid::store takes it.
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

  [[nodiscard]] BURNISH_SHARED static float emphasis(float value, float reach) {
    return 1 + value * reach * (value * reach);
  }
  [[nodiscard]] BURNISH_SHARED float reach_of(Range range) const {
    return stress / greater(range.magnitude(), 0x1p-100F);
  }

  /// The squared error of one trial on a part, up to a factor that all the trials share. Column j
  /// counts by `importance[j]`, or if that is null by `emphasis`.
  [[nodiscard]] BURNISH_SHARED float error(Range range, int trial, const float* values, int size,
                                           const float* importance) const {
    const GroupParams group_params = stored(range, trial);
    const float reciprocal = global_scale / group_params.scale;
    const float reach = reach_of(range);
    float sum = 0;
    for (int j = 0; j < size; ++j) {
      const float miss = miss_of(values[j] * reciprocal + group_params.zero);
      sum += miss * miss * (importance != nullptr ? importance[j] : emphasis(values[j], reach));
    }
    const float unit = group_params.scale / base(range);
    return sum * (unit * unit);
  }

  /// One step of a column sweep: what it adds to the loss, and the error that it passes on.
  struct Step {
    float loss;
    float error;
  };
  [[nodiscard]] BURNISH_SHARED Step swept(GroupParams stored, float value, float correction,
                                          float pivot) const {
    const float unit = stored.scale / global_scale;
    const float shift = correction / pivot;
    const float miss = miss_of((value + shift) / unit + stored.zero) * unit;
    return {miss * pivot * (miss * pivot), miss - shift};
  }

 private:
  [[nodiscard]] BURNISH_SHARED static float binade_of(float x) {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7f800000);
  }

  [[nodiscard]] BURNISH_SHARED float miss_of(float steps) const {
    return steps - grid.nearest(steps, {}, DType::kF32);
  }
};

}  // namespace burnish
