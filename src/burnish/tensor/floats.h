#pragma once

// Conversions between float and the 16-bit types. All round to nearest, ties to even, and keep
// subnormals, as PyTorch does: byte-exact scales and codes depend on it.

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

/// Element `index` of an array of a weight type.
inline float load_float(DType dtype, const void* array, int64_t index) {
  if (dtype == DType::kF32) return static_cast<const float*>(array)[index];
  const uint16_t bits = static_cast<const uint16_t*>(array)[index];
  return dtype == DType::kBF16 ? from_bf16(bits) : from_f16(bits);
}

inline void store_float(DType dtype, void* array, int64_t index, float value) {
  if (dtype == DType::kF32) {
    static_cast<float*>(array)[index] = value;
  } else {
    static_cast<uint16_t*>(array)[index] = dtype == DType::kBF16 ? to_bf16(value) : to_f16(value);
  }
}

}  // namespace burnish
