#pragma once

// How a format stores each group's scale and zero point. This is the one place in the numerical
// code that tells the kinds of Scaling apart, and backend/cpu/scale_format-inl.h is its vector
// form. Solvers ask for a scale that they want, and continue with the GroupParams of the one they
// get.

#include <vector>

#include "tensor/grid.h"

namespace burnish {

/// A group's scale and zero point as its format stores them. `ScaleFormat::decode` turns them into
/// the GroupParams that quantize the group's values.
struct StoredParams {
  float scale = 1;
  float zero = 0;
};

/// An F16 number below this has at most four significant bits.
BURNISH_SHARED_CONSTANT float kCoarseF16Scale = 0x1p-20F;

/// Rounds a scale to the weight type that stores it. A coarse F16 scale is rounded away from zero,
/// because rounding it to nearest can clip the largest weights or make the scale zero.
BURNISH_SHARED float round_scale(DType dtype, float scale) {
  if (dtype != DType::kF16 || !(std::fabs(scale) < kCoarseF16Scale)) return round_to(dtype, scale);
  return std::copysign(std::ceil(std::fabs(scale) * 0x1p24F) * 0x1p-24F, scale);
}

/// The scales and zero points that one matrix can have. Each `dtype` argument is the type of the
/// matrix. The arithmetic follows compressed-tensors, which computes in that type. Each step is
/// therefore rounded to `dtype`, except where F16 would overflow or underflow and lose the weights.
struct ScaleFormat {
  /// Replaces an NVFP4 group scale that rounds to zero.
  static constexpr float kZeroNestedScale = 0.125;
  /// The smallest NVFP4 scale that weights get, which is E4M3's smallest normal number. vLLM's
  /// Marlin kernel reads subnormal scales as zero. Activations may have subnormal scales.
  static constexpr float kMinNestedWeightScale = 0x1p-6F;

  // NOLINTNEXTLINE(google-explicit-constructor): most formats need only their grid.
  constexpr ScaleFormat(Grid grid = {}, float global_scale = 1, float min_nested_scale = 0)
      : grid(grid), global_scale(global_scale), min_nested_scale(min_nested_scale) {}
  /// Returns the format of a weight whose values span `range`.
  static ScaleFormat for_weight(Grid grid, Range range, DType dtype) {
    return {grid, ScaleFormat(grid).global_scale_for(range, dtype), kMinNestedWeightScale};
  }

  // Properties.

  /// Whether each group's scale is stored relative to a scale of the whole tensor, as in NVFP4.
  [[nodiscard]] constexpr bool has_global_scale() const { return grid.scaling == Scaling::kNested; }
  /// Whether each scale is simply a number of the matrix's own type.
  [[nodiscard]] constexpr bool is_plain() const { return grid.scaling == Scaling::kPlain; }
  /// Whether each scale is a power of two, as in the MX formats.
  [[nodiscard]] constexpr bool has_exponents() const {
    return grid.scaling == Scaling::kPowerOfTwo;
  }
  /// Returns the element type of the table of scales. U8 means an E8M0 exponent.
  [[nodiscard]] constexpr DType scale_type(DType dtype) const {
    return is_plain() ? dtype : (has_global_scale() ? DType::kF8E4M3 : DType::kU8);
  }
  /// Returns the type in which a value is divided by its scale.
  [[nodiscard]] constexpr DType quotient_type(DType dtype) const {
    return has_global_scale() ? DType::kF32 : dtype;
  }
  /// An MX scale is rounded up to the next power of two if the magnitude is within this fraction of
  /// a binade of it.
  [[nodiscard]] constexpr float power_slack() const { return grid.bits == 6 ? 0.0625 : 0.25; }

  // Decoding and storing.

  [[nodiscard]] BURNISH_SHARED GroupParams decode(StoredParams stored) const {
    return {stored.scale / global_scale, stored.zero};
  }
  /// Returns 1 / decode(stored).scale, with one rounding instead of two.
  [[nodiscard]] BURNISH_SHARED float reciprocal(StoredParams stored) const {
    return global_scale / stored.scale;
  }
  /// Decodes entry `index` of a row of scales, of type `type`, and of a row of zero points.
  [[nodiscard]] BURNISH_SHARED GroupParams load(DType type, const void* scales,
                                                const int8_t* zero_points, int64_t index) const {
    if (has_exponents()) return {from_e8m0(static_cast<const uint8_t*>(scales)[index])};
    const float scale = load_float(type, scales, index);
    if (has_global_scale()) return decode({scale});
    return {scale, grid.symmetric ? 0 : static_cast<float>(zero_points[index])};
  }
  BURNISH_SHARED void store(DType type, void* scales, int8_t* zero_points, int64_t index,
                            StoredParams stored) const {
    if (has_exponents()) {
      static_cast<uint8_t*>(scales)[index] = to_e8m0(stored.scale);
    } else {
      store_float(type, scales, index, stored.scale);
    }
    if (!grid.symmetric) zero_points[index] = static_cast<int8_t>(stored.zero);
  }

  // Min-max scales.

  /// Returns the global scale that gives the largest E4M3 scale to the end of `range`. It is stored
  /// as F32, so it is computed in F32 where F16 would overflow. Returns 1 for a format that has no
  /// global scale, and for a range of zeros.
  [[nodiscard]] float global_scale_for(Range range, DType dtype) const {
    if (!has_global_scale() || range.magnitude() == 0) return 1;
    const float top = kE4M3.max * grid.max();
    float scale = round_to(dtype, round_to(dtype, 1 / range.magnitude()) * top);
    if (!std::isfinite(scale)) scale = top / range.magnitude();
    return std::isfinite(scale) ? scale : 1;
  }
  /// Returns the scale and zero point that cover a group's range. The scale is positive.
  [[nodiscard]] BURNISH_SHARED StoredParams min_max(Range range, DType dtype) const {
    if (has_exponents()) return {power_of_two_scale(range.magnitude(), dtype)};
    StoredParams stored{round_scale(dtype, range.magnitude() / grid.half_width())};
    if (has_global_scale()) {
      const float nested = kE4M3.round(global_scale * stored.scale);
      return {nested == 0 ? kZeroNestedScale : greater(nested, min_nested_scale)};
    }
    if (!grid.symmetric) {
      float width = round_to(dtype, range.high - range.low);
      if (!std::isfinite(width)) width = range.high - range.low;
      stored.scale = round_scale(dtype, width / (grid.max() - grid.min()));
      const float zero = round_to(dtype, grid.min() - round_to(dtype, range.low / stored.scale));
      stored.zero = std::isnan(zero) ? 0 : std::rint(std::clamp(zero, grid.min(), grid.max()));
    }
    if (stored.scale == 0) stored.scale = epsilon_of(dtype);
    return stored;
  }

  // Searching for a weight's scales.

  /// Returns the starting point of a search, in the units of StoredParams::scale, for a group whose
  /// `range` would just fit the scale `wanted`. No multiple that a search takes of it underflows.
  [[nodiscard]] BURNISH_SHARED float search_base(Range range, float wanted, DType dtype) const {
    if (has_exponents()) wanted = binade_of(range.magnitude()) / binade_of(grid.max());
    if (wanted == 0) return epsilon_of(dtype);
    const float least = scale_type(dtype) == DType::kF16 ? 0x1p-22F : 0x1p-100F;
    return std::copysign(greater(std::fabs(wanted * global_scale), least), wanted);
  }
  /// Returns the multiples of `search_base` that reach the storable scales around it. Returns none
  /// for an integer grid, whose scales are so finely spaced that the search chooses its own steps.
  [[nodiscard]] std::vector<float> neighbours() const {
    if (!grid.floating) return {};
    if (has_exponents())
      return grid.bits == 4 ? std::vector{1.0F, 2.0F, 0.5F} : std::vector{1.0F, 2.0F};
    // These steps are a little finer than E4M3's own, so that no E4M3 scale is skipped.
    std::vector factors = {grid.bits == 4 ? 0.78F : 1.0F};
    while (factors.size() < 16) factors.push_back(factors.back() * 1.0625F);
    return factors;
  }
  /// Returns the storable scale nearest to a multiple of `search_base`. A power of two stays as it
  /// is, because `neighbours` offers nothing else for the MX formats.
  [[nodiscard]] BURNISH_SHARED float nearest_scale(float wanted, DType dtype) const {
    if (has_exponents()) return wanted;
    if (has_global_scale()) return greater(kE4M3.round(wanted), kMinNestedWeightScale);
    return round_scale(dtype, wanted);
  }
  /// Returns the storable zero point just below `wanted` if `side` is 0, or just above if it is 1.
  [[nodiscard]] BURNISH_SHARED float zero_beside(float wanted, int side) const {
    return lesser(greater(std::floor(wanted) + static_cast<float>(side), grid.min()), grid.max());
  }

  Grid grid;
  float global_scale;      // Divides every stored scale. It is 1 unless `has_global_scale`.
  float min_nested_scale;  // `min_max` gives no NVFP4 group a smaller stored scale.

 private:
  [[nodiscard]] BURNISH_SHARED float power_of_two_scale(float magnitude, DType dtype) const {
    const float binade = greater(binade_of(magnitude), kMinNormalF32);
    const float raised = magnitude >= binade * (2 - power_slack()) ? 2 * binade : binade;
    const float power = magnitude < binade * (1 - power_slack()) ? 0 : raised;
    // compressed-tensors gives a group of F16 zeros the scale 1.
    if (power == 0 && dtype == DType::kF16) return 1;
    return std::max(power / binade_of(grid.max()), 0x1p-127F);
  }
};

}  // namespace burnish
