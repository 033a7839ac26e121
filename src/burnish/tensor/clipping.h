#pragma once

// AutoRound's learned clipping of each quantization group's range. All back ends share this code.

#include "tensor/grid.h"

namespace burnish {

/// The gradient of the loss with respect to a group's scale and zero point.
struct GroupParamsGradient {
  float scale = 0;
  float zero = 0;

  BURNISH_SHARED GroupParamsGradient& operator+=(GroupParamsGradient other) {
    return *this = {scale + other.scale, zero + other.zero};
  }
};

BURNISH_SHARED float sign_of(float x) { return x > 0 ? 1.0F : (x < 0 ? -1.0F : 0.0F); }

/// The factors, from 0 to 1, that shrink the two ends of a group's range.
struct Clips {
  float low = 1;
  float high = 1;
};

/// Computes one group's scale and zero point from its clipped range.
struct Clipping {
  Grid grid;
  DType dtype;
  float global_scale;
  Range range;

  /// Returns the scale and zero point in the form that Grid::store takes. A symmetric integer grid
  /// has one more point below zero than above, so the scale's sign is chosen to map the larger end
  /// of the range to that point.
  [[nodiscard]] BURNISH_SHARED GroupParams stored(Clips clips) const {
    const Range clipped{range.low * clips.low, range.high * clips.high};
    if (grid.floating || !grid.symmetric)
      return grid.min_max_params(clipped, dtype, global_scale, Grid::kMinNestedWeightScale);
    const float scale =
        round_scale(dtype, (low_is_larger(clips) ? clipped.low : clipped.high) / grid.min());
    return {scale == 0 ? epsilon_of(dtype) : scale};
  }

  /// Returns the effective scale and zero point, as Grid::load does.
  [[nodiscard]] BURNISH_SHARED GroupParams group_params(Clips clips) const {
    const GroupParams kept = stored(clips);
    return {kept.scale / global_scale, kept.zero};
  }

  /// Takes one signed gradient descent step on the two clip factors.
  [[nodiscard]] BURNISH_SHARED Clips step(Clips clips, GroupParamsGradient grad, float rate) const {
    const float scale = group_params(clips).scale;
    Clips slopes{0, 0};
    if (grid.symmetric) {
      (low_is_larger(clips) ? slopes.low : slopes.high) = grad.scale * sign_of(scale);
    } else {
      // scale = (high - low) / width, and zero = min - low / scale.
      const float grad_width = (grad.scale + grad.zero * range.low * clips.low / scale / scale) /
                               (grid.max() - grid.min());
      slopes = {-range.low * (grad_width + grad.zero / scale), range.high * grad_width};
    }
    return {lesser(greater(clips.low - rate * sign_of(slopes.low), 0), 1),
            lesser(greater(clips.high - rate * sign_of(slopes.high), 0), 1)};
  }

  /// A value that lies more than this many steps outside the grid is clamped, so its rounding
  /// offset gets no gradient.
  [[nodiscard]] BURNISH_SHARED float margin() const { return grid.floating ? 0 : 0.5F; }

 private:
  [[nodiscard]] BURNISH_SHARED bool low_is_larger(Clips clips) const {
    return range.high * clips.high < -range.low * clips.low;
  }
};

}  // namespace burnish
