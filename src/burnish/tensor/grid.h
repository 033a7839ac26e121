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

/// The scale and zero point of one group. Grid point p dequantizes to (p - zero) * scale.
struct GroupParams {
  float scale = 1;
  float zero = 0;
};

/// Scale 1 and no zero point. The zero is -0, because adding -0 preserves the sign of every value.
BURNISH_SHARED_CONSTANT GroupParams kUnitScale{1, -0.0F};

/// An F16 number below this has at most four significant bits.
BURNISH_SHARED_CONSTANT float kCoarseF16Scale = 0x1p-20F;

/// Rounds a scale to the weight type that stores it. A coarse F16 scale is rounded away from zero,
/// because rounding it to nearest can clip the largest weights or make the scale zero.
BURNISH_SHARED float round_scale(DType dtype, float scale) {
  if (dtype != DType::kF16 || !(std::fabs(scale) < kCoarseF16Scale)) return round_to(dtype, scale);
  return std::copysign(std::ceil(std::fabs(scale) * 0x1p24F) * 0x1p-24F, scale);
}

/// How a format represents its scales.
enum class Scaling : uint8_t {
  kPlain,       // The scale has the weight's own type.
  kNested,      // NVFP4's two levels: an E4M3 scale for each group, divided by a global scale.
  kPowerOfTwo,  // MX formats: an E8M0 power of two.
};

/// A quantization grid: the signed integers of `bits` bits, or the floats of 4, 6 or 8 bits. A
/// "point" is a value on the grid, and its "code" is the integer itself or the float's bit pattern.
///
/// The arithmetic follows compressed-tensors, which computes in the weight's own type. Each step is
/// therefore rounded to `dtype`, except where F16 would overflow or underflow and lose the weights.
struct Grid {
  /// Replaces an NVFP4 group scale that rounds to zero.
  static constexpr float kZeroNestedScale = 0.125;
  /// The smallest NVFP4 scale that weights get, which is E4M3's smallest normal number. vLLM's
  /// Marlin kernel reads subnormal scales as zero. Activations may have subnormal scales.
  static constexpr float kMinNestedWeightScale = 0x1p-6F;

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
  /// An MX scale is rounded up to the next power of two if the magnitude is within this fraction of
  /// a binade of it.
  [[nodiscard]] BURNISH_SHARED float power_slack() const { return bits == 6 ? 0.0625 : 0.25; }

  /// Returns the type in which the scales of a `dtype` weight are stored. U8 means an E8M0
  /// exponent.
  [[nodiscard]] BURNISH_SHARED DType scale_type(DType dtype) const {
    if (scaling == Scaling::kPlain) return dtype;
    return scaling == Scaling::kNested ? DType::kF8E4M3 : DType::kU8;
  }

  /// Returns NVFP4's global scale, which gives the largest E4M3 scale to the end of `range`. It is
  /// stored as F32, so it is computed in F32 where F16 would overflow. Returns 1 for other formats
  /// and for a range of zeros.
  [[nodiscard]] BURNISH_SHARED float global_scale(Range range, DType dtype) const {
    if (scaling != Scaling::kNested || range.magnitude() == 0) return 1;
    const float top = kE4M3.max * max();
    float scale = round_to(dtype, round_to(dtype, 1 / range.magnitude()) * top);
    if (!std::isfinite(scale)) scale = top / range.magnitude();
    return std::isfinite(scale) ? scale : 1;
  }

  /// Returns the min-max scale and zero point for `range`. The scale is positive and in its stored
  /// form, not yet divided by the global scale. An NVFP4 scale is at least `min_nested_scale`.
  [[nodiscard]] BURNISH_SHARED GroupParams min_max_params(Range range, DType dtype,
                                                          float global_scale = 1,
                                                          float min_nested_scale = 0) const {
    if (scaling == Scaling::kPowerOfTwo) return {power_of_two_scale(range.magnitude(), dtype)};
    GroupParams group_params{round_scale(dtype, range.magnitude() / half_width())};
    if (scaling == Scaling::kNested) {
      const float nested = kE4M3.round(global_scale * group_params.scale);
      return {nested == 0 ? kZeroNestedScale : greater(nested, min_nested_scale)};
    }
    if (!symmetric) {
      float width = round_to(dtype, range.high - range.low);
      if (!std::isfinite(width)) width = range.high - range.low;
      group_params.scale = round_scale(dtype, width / (max() - min()));
      const float zero = round_to(dtype, min() - round_to(dtype, range.low / group_params.scale));
      group_params.zero = std::isnan(zero) ? 0 : std::rint(std::clamp(zero, min(), max()));
    }
    if (group_params.scale == 0) group_params.scale = epsilon_of(dtype);
    return group_params;
  }

  /// Returns the type in which a value of type `dtype` is divided by its scale.
  [[nodiscard]] BURNISH_SHARED DType quotient_type(DType dtype) const {
    return scaling == Scaling::kNested ? DType::kF32 : dtype;
  }

  /// Returns the nearest grid point to `value`, which has the type `dtype`.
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

  /// Reads entry `index` of a row of stored scales, of type `type`, and of a row of zero points.
  /// The returned scale has been divided by the global scale.
  [[nodiscard]] BURNISH_SHARED GroupParams load(DType type, const void* scales,
                                                const int8_t* zero_points, int64_t index,
                                                float global_scale) const {
    if (scaling == Scaling::kPowerOfTwo)
      return {from_e8m0(static_cast<const uint8_t*>(scales)[index])};
    const float scale = load_float(type, scales, index);
    if (scaling == Scaling::kNested) return {scale / global_scale};
    return {scale, symmetric ? 0 : static_cast<float>(zero_points[index])};
  }
  /// Writes a scale and zero point in their stored form, as `min_max_params` returns them.
  BURNISH_SHARED void store(DType type, void* scales, int8_t* zero_points, int64_t index,
                            GroupParams group_params) const {
    if (scaling == Scaling::kPowerOfTwo) {
      static_cast<uint8_t*>(scales)[index] = to_e8m0(group_params.scale);
    } else {
      store_float(type, scales, index, group_params.scale);
    }
    if (!symmetric) zero_points[index] = static_cast<int8_t>(group_params.zero);
  }

 private:
  [[nodiscard]] BURNISH_SHARED float steps_to(float value, GroupParams group_params,
                                              DType dtype) const {
    dtype = quotient_type(dtype);
    return round_to(dtype, round_to(dtype, value / group_params.scale) + group_params.zero);
  }

  [[nodiscard]] BURNISH_SHARED float power_of_two_scale(float magnitude, DType dtype) const {
    const auto binade_of = [](float x) {
      return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7f800000);
    };
    const float binade = greater(binade_of(magnitude), kMinNormalF32);
    const float raised = magnitude >= binade * (2 - power_slack()) ? 2 * binade : binade;
    const float power = magnitude < binade * (1 - power_slack()) ? 0 : raised;
    // compressed-tensors gives a group of F16 zeros the scale 1.
    if (power == 0 && dtype == DType::kF16) return 1;
    return std::max(power / binade_of(max()), 0x1p-127F);
  }
};

}  // namespace burnish
