#pragma once

#include <algorithm>
#include <cmath>

#include "tensor/floats.h"

namespace burnish {

/// The minimum and maximum of some values, extended to include zero.
struct Range {
  float low = 0;
  float high = 0;

  [[nodiscard]] BURNISH_SHARED float magnitude() const { return std::max(std::fabs(low), high); }

  [[nodiscard]] BURNISH_SHARED Range scaled(float factor, DType dtype) const {
    return {round_to(dtype, low * factor), round_to(dtype, high * factor)};
  }

  BURNISH_SHARED Range& operator+=(Range other) {
    return *this = {std::min(low, other.low), std::max(high, other.high)};
  }
};

/// The scale and zero point of one group. Grid point p dequantizes to (p - zero) * scale, so the
/// group's offset is -zero * scale. Only a ScaleFormat may require `zero` to be an integer.
struct GroupParams {
  float scale = 1;
  float zero = 0;
};

/// Scale 1 and no zero point. The zero is -0, because adding -0 preserves the sign of every value.
BURNISH_SHARED_CONSTANT GroupParams kUnitScale{1, -0.0F};

/// How a format represents its scales. ScaleFormat has the arithmetic of each kind.
enum class Scaling : uint8_t {
  kPlain,       // The scale has the weight's own type.
  kNested,      // NVFP4's two levels: an E4M3 scale for each group, divided by a global scale.
  kPowerOfTwo,  // MX formats: an E8M0 power of two.
};

/// A quantization grid: the signed integers of `bits` bits, or the floats of 4, 6 or 8 bits. A
/// "point" is a value on the grid, and its "code" is the integer itself or the float's bit pattern.
///
/// As in compressed-tensors, each step of quantizing a value is rounded to a type `dtype`.
struct Grid {
  int bits = 8;
  bool symmetric = true;  // An asymmetric grid has zero points, and is always an integer grid.
  bool floating = false;
  Scaling scaling = Scaling::kPlain;

  bool operator==(const Grid&) const = default;

  [[nodiscard]] BURNISH_SHARED MiniFloat mini_float() const {
    return bits == 8 ? kE4M3 : (bits == 6 ? kE2M3 : kE2M1);
  }
  [[nodiscard]] BURNISH_SHARED float max() const {
    return floating ? mini_float().max : static_cast<float>((1 << (bits - 1)) - 1);
  }
  [[nodiscard]] BURNISH_SHARED float min() const { return floating ? -max() : -max() - 1; }
  /// Returns half of the grid's span: 7.5, not 7, for four-bit integers.
  [[nodiscard]] BURNISH_SHARED float half_width() const { return (max() - min()) / 2; }

  /// Returns the nearest grid point to `value`. `dtype` is the ScaleFormat::quotient_type.
  [[nodiscard]] BURNISH_SHARED float nearest(float value, GroupParams group_params,
                                             DType dtype) const {
    const float steps = steps_to(value, group_params, dtype);
    return floating ? mini_float().round(steps) : std::rint(lesser(greater(steps, min()), max()));
  }
  /// Returns the code of the nearest grid point.
  [[nodiscard]] BURNISH_SHARED int8_t nearest_code(float value, GroupParams group_params,
                                                   DType dtype) const {
    return code_of(floating ? steps_to(value, group_params, dtype)
                            : nearest(value, group_params, dtype));
  }

  [[nodiscard]] BURNISH_SHARED float value_of(float point, GroupParams group_params,
                                              DType dtype) const {
    return round_to(dtype, (floating ? point : point - group_params.zero) * group_params.scale);
  }

  [[nodiscard]] BURNISH_SHARED int8_t code_of(float point) const {
    return floating ? static_cast<int8_t>(mini_float().to_bits(point)) : static_cast<int8_t>(point);
  }
  [[nodiscard]] BURNISH_SHARED float point_of(int8_t code) const {
    return floating ? mini_float().from_bits(code) : static_cast<float>(code);
  }

 private:
  [[nodiscard]] BURNISH_SHARED float steps_to(float value, GroupParams group_params,
                                              DType dtype) const {
    return round_to(dtype, round_to(dtype, value / group_params.scale) + group_params.zero);
  }
};

}  // namespace burnish
