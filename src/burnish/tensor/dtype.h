#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace burnish {

/// The safetensors element types that take a whole number of bytes. Types that no kernel reads are
/// listed so that their tensors can be copied to the output.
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

/// Returns the size of one element in bytes.
int64_t size_of(DType dtype);

/// The name in a safetensors header, such as "BF16".
std::string_view name_of(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

/// Whether this is a "weight type": F32, BF16 or F16. Dense weights and plain scales have one.
constexpr bool is_weight_type(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kBF16 || dtype == DType::kF16;
}

/// Whether this is a "float type", which kernels can read as floats: a weight type or FP8 E4M3.
constexpr bool is_float_type(DType dtype) {
  return is_weight_type(dtype) || dtype == DType::kF8E4M3;
}

}  // namespace burnish
