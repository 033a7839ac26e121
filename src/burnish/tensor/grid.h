#pragma once

#include <algorithm>
#include <cmath>

#include "tensor/floats.h"

namespace burnish {

/// Places a grid on the number line: code q stands for (q - zero) * scale.
struct Placement {
  float scale;
  float zero;
};

/// The signed integers of `bits` bits, with compressed-tensors' arithmetic. That library computes
/// in the weight's own type, so every step is rounded to `dtype`.
struct IntGrid {
  int bits = 8;
  bool symmetric = true;

  bool operator==(const IntGrid&) const = default;

  [[nodiscard]] float min() const { return -static_cast<float>(1 << (bits - 1)); }
  [[nodiscard]] float max() const { return -min() - 1; }

  /// Covers [low, high], which must include 0. The scale is positive.
  [[nodiscard]] Placement cover(float low, float high, DType dtype) const {
    const float steps = max() - min();
    Placement placement{};
    if (symmetric) {
      placement.scale = round_to(dtype, std::max(-low, high) / (steps / 2));
    } else {
      placement.scale = round_to(dtype, round_to(dtype, high - low) / steps);
      const float zero = round_to(dtype, min() - round_to(dtype, low / placement.scale));
      placement.zero = std::isnan(zero) ? 0 : std::rint(std::clamp(zero, min(), max()));
    }
    if (placement.scale == 0) placement.scale = epsilon_of(dtype);
    return placement;
  }

  /// The code for `value`, which has the type `dtype`.
  [[nodiscard]] float encode(float value, Placement placement, DType dtype) const {
    const float steps = round_to(dtype, round_to(dtype, value / placement.scale) + placement.zero);
    return std::rint(std::clamp(steps, min(), max()));
  }

  /// What a code stands for, when scales are stored as `dtype`.
  static float decode(float code, Placement placement, DType dtype) {
    return round_to(dtype, (code - placement.zero) * placement.scale);
  }
};

}  // namespace burnish
