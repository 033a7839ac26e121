#pragma once

// What AutoRound does once for each part of a matrix, on every back end.

#include "tensor/grid.h"

namespace burnish {

/// The gradient of a loss by a part's scale and its zero point.
struct GroupParamsGradient {
  float scale = 0;
  float zero = 0;

  BURNISH_SHARED GroupParamsGradient& operator+=(GroupParamsGradient other) {
    return *this = {scale + other.scale, zero + other.zero};
  }
};

BURNISH_SHARED float sign_of(float x) { return x > 0 ? 1.0F : (x < 0 ? -1.0F : 0.0F); }

/// The shares of a range's two ends that a grid covers.
struct Clips {
  float low = 1;
  float high = 1;
};

/// One part's range, and the grid that is placed on a clipped copy of it.
struct Clipping {
  Grid grid;
  DType dtype;
  float global_scale;
  Range range;

  /// As Grid::cover gives it. Symmetric integers have one more point below zero than above, so the
  /// scale takes the sign that puts the far end there.
  [[nodiscard]] BURNISH_SHARED GroupParams stored(Clips clips) const {
    const Range clipped{range.low * clips.low, range.high * clips.high};
    if (grid.floating || !grid.symmetric)
      return grid.cover(clipped, dtype, global_scale, Grid::kMinNestedWeightScale);
    const float scale =
        round_scale(dtype, (low_leads(clips) ? clipped.low : clipped.high) / grid.min());
    return {scale == 0 ? epsilon_of(dtype) : scale};
  }

  /// As Grid::load gives it.
  [[nodiscard]] BURNISH_SHARED GroupParams group_params(Clips clips) const {
    const GroupParams kept = stored(clips);
    return {kept.scale / global_scale, kept.zero};
  }

  /// A step against the sign of each clip's gradient.
  [[nodiscard]] BURNISH_SHARED Clips step(Clips clips, GroupParamsGradient by, float rate) const {
    const float scale = group_params(clips).scale;
    Clips slopes{0, 0};
    if (grid.symmetric) {
      (low_leads(clips) ? slopes.low : slopes.high) = by.scale * sign_of(scale);
    } else {
      // scale = (high - low) / width, and zero = min - low / scale.
      const float by_width =
          (by.scale + by.zero * range.low * clips.low / scale / scale) / (grid.max() - grid.min());
      slopes = {-range.low * (by_width + by.zero / scale), range.high * by_width};
    }
    return {lesser(greater(clips.low - rate * sign_of(slopes.low), 0), 1),
            lesser(greater(clips.high - rate * sign_of(slopes.high), 0), 1)};
  }

  /// A value that lies further than this past the grid's ends no longer follows its offset.
  [[nodiscard]] BURNISH_SHARED float margin() const { return grid.floating ? 0 : 0.5F; }

 private:
  [[nodiscard]] BURNISH_SHARED bool low_leads(Clips clips) const {
    return range.high * clips.high < -range.low * clips.low;
  }
};

}  // namespace burnish
