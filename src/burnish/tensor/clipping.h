#pragma once

// AutoRound's learned clipping of each quantization group's range. All back ends share this code.

#include "tensor/scale_format.h"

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
  ScaleFormat format;
  DType dtype;
  Range range;

  /// Returns the scale and zero point to store. A symmetric integer grid has one more point below
  /// zero than above, so the scale's sign is chosen to map the larger end of the range to that
  /// point.
  [[nodiscard]] BURNISH_SHARED StoredParams stored(Clips clips) const {
    const Grid& grid = format.grid;
    const Range clipped{range.low * clips.low, range.high * clips.high};
    if (grid.floating || !grid.symmetric) return format.min_max(clipped, dtype);
    const float end = low_is_larger(clips) ? clipped.low : clipped.high;
    const float scale = format.nearest_scale(end / grid.min(), dtype);
    return {scale == 0 ? epsilon_of(dtype) : scale};
  }
  [[nodiscard]] BURNISH_SHARED GroupParams group_params(Clips clips) const {
    return format.decode(stored(clips));
  }

  /// Takes one signed gradient descent step on the two clip factors.
  [[nodiscard]] BURNISH_SHARED Clips step(Clips clips, GroupParamsGradient grad, float rate) const {
    const float scale = group_params(clips).scale;
    Clips slopes{0, 0};
    if (format.grid.symmetric) {
      (low_is_larger(clips) ? slopes.low : slopes.high) = grad.scale * sign_of(scale);
    } else {
      // scale = (high - low) / width, and zero = min - low / scale.
      const float grad_width = (grad.scale + grad.zero * range.low * clips.low / scale / scale) /
                               (2 * format.grid.half_width());
      slopes = {-range.low * (grad_width + grad.zero / scale), range.high * grad_width};
    }
    return {lesser(greater(clips.low - rate * sign_of(slopes.low), 0), 1),
            lesser(greater(clips.high - rate * sign_of(slopes.high), 0), 1)};
  }

  /// A value that lies more than this many steps outside the grid is clamped, so its rounding
  /// offset gets no gradient.
  [[nodiscard]] BURNISH_SHARED float margin() const { return format.grid.floating ? 0 : 0.5F; }

 private:
  [[nodiscard]] BURNISH_SHARED bool low_is_larger(Clips clips) const {
    return range.high * clips.high < -range.low * clips.low;
  }
};

}  // namespace burnish
