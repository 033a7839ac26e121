#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace burnish {

/// The element types of safetensors that take whole bytes. Those that no kernel reads are here so
/// that their tensors can pass through.
enum class DType : uint8_t {
  kF32,
  kBF16,
  kF16,
  kF64,
  kF8E4M3,
  kF8E5M2,
  kF8E8M0,
  kF8E4M3Fnuz,
  kF8E5M2Fnuz,
  kC64,
  kI8,
  kI16,
  kI32,
  kI64,
  kU8,
  kU16,
  kU32,
  kU64,
  kBool,
};

/// Bytes an element.
int64_t size_of(DType dtype);

/// The name in a safetensors header, such as "BF16".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// Whether a dense weight or a scale may have this type.
constexpr bool is_weight_type(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kBF16 || dtype == DType::kF16;
}

/// Whether the kernels can read this type's elements as floats.
constexpr bool is_float_type(DType dtype) {
  return is_weight_type(dtype) || dtype == DType::kF8E4M3;
}

}  // namespace burnish
