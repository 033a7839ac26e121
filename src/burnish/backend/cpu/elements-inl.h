// The conversions of tensor/floats.h on vectors. Highway's own truncate on some targets and
// releases, so these are made of integer operations and exact float ones.

#if defined(BURNISH_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_ELEMENTS_INL_H
#undef BURNISH_ELEMENTS_INL_H
#else
#define BURNISH_ELEMENTS_INL_H
#endif

#include <type_traits>

#include "backend/cpu/lanes-inl.h"
#include "tensor/floats.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// Returns the power of two at or below a magnitude, or 0 for a subnormal one.
HWY_INLINE Floats binade_of(Floats magnitude) {
  return with_bits(hn::And(bits_of(magnitude), splat_int(0x7f800000)));
}

/// The vector form of MiniFloat, with its constants in registers.
class MiniFloats {
 public:
  HWY_INLINE explicit MiniFloats(MiniFloat type)
      : min_normal_(splat(type.min_normal)),
        max_(splat(type.max)),
        sign_(splat_int(1 << (type.bits - 1))),
        shift_(splat_int((23 - type.mantissa_bits) << 23)),
        shift_less_bias_(
            hn::Sub(shift_, hn::ShiftRightSame(bits_of(min_normal_), 23 - type.mantissa_bits))),
        spare_bits_(23 - type.mantissa_bits),
        high_bits_(32 - type.bits) {}

  // Adding a large enough power of two rounds a magnitude, and leaves its step count in the low
  // bits.

  [[nodiscard]] HWY_INLINE Floats round_magnitude(Floats x) const {
    const auto [magnitude, binade] = split(x);
    const Floats shift = with_bits(hn::Add(binade, shift_));
    return hn::Sub(hn::Add(magnitude, shift), shift);
  }
  [[nodiscard]] HWY_INLINE Floats round(Floats x) const {
    return hn::CopySignToAbs(round_magnitude(x), x);
  }

  /// Returns the bit pattern in the low byte of each lane.
  [[nodiscard]] HWY_INLINE Ints to_bits(Floats x) const {
    const auto [magnitude, binade] = split(x);
    // The addend's low bits already count the codes below the binade, which is an even number.
    const Ints shift =
        hn::Add(hn::Add(binade, shift_less_bias_), hn::ShiftRightSame(binade, spare_bits_));
    return hn::OrAnd(bits_of(hn::Add(magnitude, with_bits(shift))),
                     hn::BroadcastSignBit(bits_of(x)), sign_);
  }

  /// Decodes the low bits of each lane. E4M3's NaN becomes 480.
  [[nodiscard]] HWY_INLINE Floats from_bits(Ints bits) const {
    const Ints fields = hn::ShiftLeftSame(hn::And(bits, hn::Sub(sign_, splat_int(1))), spare_bits_);
    const Ints bias = hn::Sub(bits_of(min_normal_), splat_int(1 << 23));
    // A subnormal that is misread as the normal number n is really 2n - min_normal, and that is
    // less than n only for a subnormal.
    const Floats normal = with_bits(hn::Add(fields, bias));
    const Floats magnitude = hn::Min(normal, hn::MulSub(normal, splat(2), min_normal_));
    return hn::CopySignToAbs(magnitude, with_bits(hn::ShiftLeftSame(bits, high_bits_)));
  }

 private:
  struct Parts {
    Floats magnitude;
    Ints binade;
  };

  [[nodiscard]] HWY_INLINE Parts split(Floats x) const {
    const Floats magnitude = hn::Min(hn::Abs(x), max_);
    return {magnitude, bits_of(hn::Max(binade_of(magnitude), min_normal_))};
  }

  Floats min_normal_;
  Floats max_;
  Ints sign_;
  Ints shift_;
  Ints shift_less_bias_;
  int spare_bits_;
  int high_bits_;
};

/// An element type as a compile-time constant.
template <DType Type>
using Element = std::integral_constant<DType, Type>;

/// Calls `action` with the Element for a weight type.
template <typename Action>
HWY_INLINE auto with_weight_type(DType dtype, Action action) {
  if (dtype == DType::kBF16) return action(Element<DType::kBF16>());
  if (dtype == DType::kF16) return action(Element<DType::kF16>());
  return action(Element<DType::kF32>());
}

HWY_INLINE Floats round_to(DType dtype, Floats x) {
  if (dtype == DType::kBF16) {
    const auto bits = hn::BitCast(kTag<uint32_t>, x);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kTag<uint32_t>, 1));
    const auto raised = hn::Add(bits, hn::Add(odd, hn::Set(kTag<uint32_t>, 0x7fff)));
    return hn::BitCast(kFloats, hn::And(raised, hn::Set(kTag<uint32_t>, 0xffff0000)));
  }
  if (dtype == DType::kF16) {
    // Adding a power of two 2^13 times as large pushes the surplus bits out of the mantissa.
    const Floats magnitude = hn::Min(hn::Abs(x), splat(65536));
    const Floats shift = hn::Mul(hn::Max(binade_of(magnitude), splat(0x1p-14F)), splat(0x1p13F));
    const Floats rounded = hn::Sub(hn::Add(magnitude, shift), shift);
    const Floats infinity = with_bits(splat_int(0x7f800000));
    return hn::CopySign(hn::IfThenElse(hn::Gt(rounded, splat(65504)), infinity, rounded), x);
  }
  return x;
}

/// Loads up to `count` elements of an array, starting at `index`.
template <DType Type>
HWY_INLINE Floats load_values(Element<Type> /*type*/, const void* array, int64_t index,
                              int64_t count = kLanes) {
  if constexpr (Type == DType::kF32) {
    return load(static_cast<const float*>(array) + index, count);
  } else if constexpr (Type == DType::kBF16 || Type == DType::kF16) {
    const auto halves = load(static_cast<const uint16_t*>(array) + index, count);
    if constexpr (Type == DType::kF16) {
      return hn::PromoteTo(kFloats, hn::BitCast(kTag<hwy::float16_t>, halves));
    }
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(hn::PromoteTo(kTag<uint32_t>, halves)));
  } else {
    const Ints bytes = hn::PromoteTo(kInts, load(static_cast<const int8_t*>(array) + index, count));
    return Type == DType::kI8 ? hn::ConvertTo(kFloats, bytes) : MiniFloats(kE4M3).from_bits(bytes);
  }
}

/// Writes the low bits of each lane.
template <typename T>
HWY_INLINE void store_low_bits(Ints bits, T* to, int64_t count = kLanes) {
  using Bits = std::make_unsigned_t<T>;
  store(hn::TruncateTo(kTag<Bits>, hn::BitCast(kTag<uint32_t>, bits)), reinterpret_cast<Bits*>(to),
        count);
}

/// Writes values that have already been rounded to the weight type.
template <DType Type>
HWY_INLINE void store_values(Element<Type> /*type*/, Floats values, void* array, int64_t index,
                             int64_t count = kLanes) {
  if constexpr (Type == DType::kF32) {
    store(values, static_cast<float*>(array) + index, count);
  } else {
    Ints bits = hn::ShiftRight<16>(bits_of(values));
    if constexpr (Type == DType::kF16) {
      // The product has f16's exponent, and is subnormal where f16 would be.
      const Ints rest = hn::ShiftRight<13>(bits_of(hn::Mul(values, splat(0x1p-112F))));
      bits = hn::Or(hn::And(bits, splat_int(0x8000)), hn::And(rest, splat_int(0x7fff)));
    }
    store_low_bits(bits, static_cast<uint16_t*>(array) + index, count);
  }
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
