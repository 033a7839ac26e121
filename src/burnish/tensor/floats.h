#pragma once

// Conversions between float and the narrower types. All round to nearest, ties to even, and keep
// subnormals, as PyTorch does: byte-exact scales and codes depend on it. A GPU has instructions for
// the 16-bit types, which differ only in the bits of a NaN.

#include <bit>
#include <cmath>
#include <cstdint>

#include "tensor/dtype.h"
#include "tensor/shared.h"

namespace burnish {

BURNISH_SHARED float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

BURNISH_SHARED uint16_t to_bf16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
#endif
}

BURNISH_SHARED float from_f16(uint16_t bits) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
#else
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  if ((bits & 0x7c00) == 0) {
    return std::copysign(static_cast<float>(bits & 0x3ff) * 0x1p-24F, std::bit_cast<float>(sign));
  }
  return std::bit_cast<float>(sign | (rest + ((127 - 15) << 23)));
#endif
}

BURNISH_SHARED uint16_t to_f16(float value) {
#ifdef __CUDA_ARCH__
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
#else
  if (std::isnan(value)) return 0x7e00;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return static_cast<uint16_t>(sign | 0x7c00);
  if (magnitude < 0x1p-14F) {
    return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F)));
  }
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13));
#endif
}

/// Returns the power of two at or below the magnitude of `x`, or 0 if `x` is subnormal.
BURNISH_SHARED float binade_of(float x) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(x) & 0x7f800000);
}

/// A float of at most 8 bits: a sign, an exponent and a mantissa, with no infinity.
struct MiniFloat {
  int bits;
  int mantissa_bits;
  float min_normal;
  float max;

  /// Returns the spacing of the representable values between `magnitude` and the next power of two.
  [[nodiscard]] BURNISH_SHARED float step_at(float magnitude) const {
    const uint32_t power = std::bit_cast<uint32_t>(greater(magnitude, min_normal)) & 0x7f800000;
    return std::bit_cast<float>(power - (mantissa_bits << 23));
  }

  /// Rounds to the nearest value. Saturates, and keeps the sign of a value that rounds to zero.
  [[nodiscard]] BURNISH_SHARED float round(float value) const {
    const float magnitude = std::fmin(std::fabs(value), max);
    return std::copysign(magnitude + rounder(magnitude) - rounder(magnitude), value);
  }

  [[nodiscard]] BURNISH_SHARED uint8_t to_bits(float value) const {
    const float magnitude = std::fmin(std::fabs(value), max);
    const auto origin = std::bit_cast<uint32_t>(rounder(magnitude));
    const uint32_t steps = std::bit_cast<uint32_t>(magnitude + rounder(magnitude)) - origin;
    const uint32_t below = (origin - std::bit_cast<uint32_t>(rounder(0))) >> (23 - mantissa_bits);
    const uint32_t sign = std::bit_cast<uint32_t>(value) >> 31 << (bits - 1);
    return static_cast<uint8_t>(sign | (below + steps));
  }

  /// Decodes a bit pattern. The pattern above `max`, which only E4M3 has, is NaN.
  [[nodiscard]] BURNISH_SHARED float from_bits(uint8_t pattern) const {
    const uint32_t code = pattern & ((1U << (bits - 1)) - 1);
    const auto normal = std::bit_cast<float>((code << (23 - mantissa_bits)) +
                                             std::bit_cast<uint32_t>(min_normal / 2));
    // The second term is the smaller one only for a subnormal, which has no implicit leading one.
    const float magnitude = lesser(normal, normal + normal - min_normal);
    const uint32_t sign = uint32_t{pattern} >> (bits - 1) << 31;
    return bits == 8 && magnitude > max
               ? NAN
               : std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
  }

 private:
  // Returns a power of two whose ulp equals the step at `magnitude`, so that adding it rounds.
  [[nodiscard]] BURNISH_SHARED float rounder(float magnitude) const {
    return std::bit_cast<float>(std::bit_cast<uint32_t>(step_at(magnitude)) + (23 << 23));
  }
};

BURNISH_SHARED_CONSTANT MiniFloat kE2M1{4, 1, 1, 6};
BURNISH_SHARED_CONSTANT MiniFloat kE2M3{6, 3, 1, 7.5};
BURNISH_SHARED_CONSTANT MiniFloat kE4M3{8, 3, 0x1p-6, 448};

/// Decodes the scale of the MX formats, 2^(bits - 127). The NaN pattern is read as infinity.
BURNISH_SHARED float from_e8m0(uint8_t bits) {
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{bits} << 23);
}

BURNISH_SHARED uint8_t to_e8m0(float power_of_two) {
  return static_cast<uint8_t>(std::bit_cast<uint32_t>(power_of_two) >> 23);
}

/// Rounds `value` to the nearest value of a weight type.
BURNISH_SHARED float round_to(DType dtype, float value) {
  if (dtype == DType::kBF16) return from_bf16(to_bf16(value));
  if (dtype == DType::kF16) return from_f16(to_f16(value));
  return value;
}

/// Returns the machine epsilon of a weight type.
constexpr float epsilon_of(DType dtype) {
  if (dtype == DType::kBF16) return 0x1p-7F;
  return dtype == DType::kF16 ? 0x1p-10F : 0x1p-23F;
}

BURNISH_SHARED_CONSTANT float kMinNormalF32 = 0x1p-126F;

/// Reads element `index` of an array of a float type, or of I8.
BURNISH_SHARED float load_float(DType dtype, const void* array, int64_t index) {
  switch (dtype) {
    case DType::kBF16: return from_bf16(static_cast<const uint16_t*>(array)[index]);
    case DType::kF16: return from_f16(static_cast<const uint16_t*>(array)[index]);
    case DType::kF8E4M3: return kE4M3.from_bits(static_cast<const uint8_t*>(array)[index]);
    case DType::kI8: return static_cast<const int8_t*>(array)[index];
    default: return static_cast<const float*>(array)[index];
  }
}

/// Writes element `index` of an array of a float type.
BURNISH_SHARED void store_float(DType dtype, void* array, int64_t index, float value) {
  switch (dtype) {
    case DType::kBF16: static_cast<uint16_t*>(array)[index] = to_bf16(value); break;
    case DType::kF16: static_cast<uint16_t*>(array)[index] = to_f16(value); break;
    case DType::kF8E4M3: static_cast<uint8_t*>(array)[index] = kE4M3.to_bits(value); break;
    default: static_cast<float*>(array)[index] = value;
  }
}

}  // namespace burnish
