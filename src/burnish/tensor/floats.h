#pragma once

// Conversions between float and the narrower types. All round to nearest, ties to even, and keep
// subnormals, as PyTorch does: byte-exact scales and codes depend on it.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "tensor/dtype.h"

namespace burnish {

inline float from_bf16(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t to_bf16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

inline float from_f16(uint16_t bits) {
  const uint32_t sign = uint32_t{bits & 0x8000U} << 16;
  const uint32_t rest = uint32_t{bits & 0x7fffU} << 13;
  if ((bits & 0x7c00) == 0x7c00) return std::bit_cast<float>(sign | 0x7f800000 | rest);
  if ((bits & 0x7c00) == 0) {
    return std::copysign(static_cast<float>(bits & 0x3ff) * 0x1p-24F, std::bit_cast<float>(sign));
  }
  return std::bit_cast<float>(sign | (rest + ((127 - 15) << 23)));
}

inline uint16_t to_f16(float value) {
  if (std::isnan(value)) return 0x7e00;
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return static_cast<uint16_t>(sign | 0x7c00);
  if (magnitude < 0x1p-14F) {
    return static_cast<uint16_t>(sign | static_cast<uint32_t>(std::rint(magnitude * 0x1p24F)));
  }
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude) - ((127 - 15) << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xfff + ((bits >> 13) & 1)) >> 13));
}

/// A float of at most 8 bits: a sign, an exponent and a mantissa, with no infinity.
struct MiniFloat {
  int bits;
  int mantissa_bits;
  float min_normal;
  float max;

  /// The gap between values from `magnitude` up to the next power of two.
  [[nodiscard]] float step_at(float magnitude) const {
    const uint32_t power = std::bit_cast<uint32_t>(std::max(magnitude, min_normal)) & 0x7f800000;
    return std::bit_cast<float>(power - (mantissa_bits << 23));
  }

  /// Saturates, and keeps the sign of a value that rounds to zero.
  [[nodiscard]] float round(float value) const {
    const float magnitude = std::fmin(std::fabs(value), max);
    return std::copysign(std::rint(magnitude / step_at(magnitude)) * step_at(magnitude), value);
  }

  [[nodiscard]] uint8_t to_bits(float value) const {
    const float magnitude = std::fabs(round(value));
    const int binade = std::ilogb(step_at(magnitude) / step_at(0));
    const int code = (binade << mantissa_bits) + static_cast<int>(magnitude / step_at(magnitude));
    return static_cast<uint8_t>(code | (std::signbit(value) ? 1 << (bits - 1) : 0));
  }

  /// The pattern beyond `max`, which only E4M3 has, is NaN.
  [[nodiscard]] float from_bits(uint8_t pattern) const {
    const int code = pattern & ((1 << (bits - 1)) - 1);
    const int binade = std::max((code >> mantissa_bits) - 1, 0);
    const auto steps = static_cast<float>((code - (binade << mantissa_bits)) << binade);
    const float magnitude = steps * step_at(0) <= max ? steps * step_at(0) : NAN;
    return code == pattern ? magnitude : -magnitude;
  }
};

inline constexpr MiniFloat kE2M1{4, 1, 1, 6};
inline constexpr MiniFloat kE2M3{6, 3, 1, 7.5};
inline constexpr MiniFloat kE4M3{8, 3, 0x1p-6, 448};

/// The scale of the MX formats: 2^(bits - 127). Its one NaN is read as an infinity.
inline float from_e8m0(uint8_t bits) {
  return bits == 0 ? 0x1p-127F : std::bit_cast<float>(uint32_t{bits} << 23);
}

inline uint8_t to_e8m0(float power_of_two) {
  return static_cast<uint8_t>(std::bit_cast<uint32_t>(power_of_two) >> 23);
}

/// The nearest value that a weight type can hold.
inline float round_to(DType dtype, float value) {
  if (dtype == DType::kBF16) return from_bf16(to_bf16(value));
  if (dtype == DType::kF16) return from_f16(to_f16(value));
  return value;
}

/// The gap between 1 and the next value of a weight type.
constexpr float epsilon_of(DType dtype) {
  if (dtype == DType::kBF16) return 0x1p-7F;
  return dtype == DType::kF16 ? 0x1p-10F : 0x1p-23F;
}

constexpr float min_normal_of(DType dtype) { return dtype == DType::kF16 ? 0x1p-14F : 0x1p-126F; }

/// Element `index` of an array of a float type, or of I8.
inline float load_float(DType dtype, const void* array, int64_t index) {
  switch (dtype) {
    case DType::kBF16: return from_bf16(static_cast<const uint16_t*>(array)[index]);
    case DType::kF16: return from_f16(static_cast<const uint16_t*>(array)[index]);
    case DType::kF8E4M3: return kE4M3.from_bits(static_cast<const uint8_t*>(array)[index]);
    case DType::kI8: return static_cast<const int8_t*>(array)[index];
    default: return static_cast<const float*>(array)[index];
  }
}

/// The same for a float type.
inline void store_float(DType dtype, void* array, int64_t index, float value) {
  switch (dtype) {
    case DType::kBF16: static_cast<uint16_t*>(array)[index] = to_bf16(value); break;
    case DType::kF16: static_cast<uint16_t*>(array)[index] = to_f16(value); break;
    case DType::kF8E4M3: static_cast<uint8_t*>(array)[index] = kE4M3.to_bits(value); break;
    default: static_cast<float*>(array)[index] = value;
  }
}

}  // namespace burnish
