// Finds the range of each quantization group, and its min-max scale and zero point.

#if defined(BURNISH_RANGES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_RANGES_INL_H
#undef BURNISH_RANGES_INL_H
#else
#define BURNISH_RANGES_INL_H
#endif

#include <cstring>

#include "backend/cpu/scale_format-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

enum class View { kAsIs, kNegated, kAbsolute };

/// Floats of one sign sort like their bits, so the largest is found without converting any to F32.
/// Each 32-bit word of a vector holds one element, or two.
template <typename Type>
struct Words {
  static constexpr bool kPairs = Type() != DType::kF32;
  static constexpr int64_t kElements = kPairs ? 2 * kLanes : kLanes;
  static constexpr auto kSigns = static_cast<int32_t>(kPairs ? 0x80008000 : 0x80000000);

  static HWY_INLINE Ints load_at(const void* array, int64_t index) {
    const auto* bytes = static_cast<const std::byte*>(array) + index * (kPairs ? 2 : 4);
#if HWY_TARGET == HWY_SCALAR
    int32_t word = 0;
    std::memcpy(&word, bytes, 4);
    return splat_int(word);
#else
    const hn::Repartition<uint8_t, FloatTag> tag;
    return hn::BitCast(kInts, hn::LoadU(tag, reinterpret_cast<const uint8_t*>(bytes)));
#endif
  }

  static HWY_INLINE Ints see(View view, Ints words) {
    if (view == View::kAsIs) return words;
    return view == View::kNegated ? hn::Xor(words, splat_int(kSigns))
                                  : hn::AndNot(splat_int(kSigns), words);
  }

  /// Returns the elementwise maximum. The result is right wherever either element is positive.
  static HWY_INLINE Ints larger(Ints a, Ints b) {
    if constexpr (!kPairs) return hn::Max(a, b);
#if HWY_TARGET == HWY_SCALAR
    const Ints low = hn::ShiftRight<16>(hn::Max(hn::ShiftLeft<16>(a), hn::ShiftLeft<16>(b)));
    return hn::OrAnd(hn::AndNot(splat_int(0xffff), hn::Max(a, b)), low, splat_int(0xffff));
#else
    const hn::Repartition<int16_t, FloatTag> halves;
    return hn::BitCast(kInts, hn::Max(hn::BitCast(halves, a), hn::BitCast(halves, b)));
#endif
  }

  /// Returns the larger element of each word as a float, or zero if that is negative.
  static HWY_INLINE Floats widen(Ints words) {
    words = larger(words, splat_int(0));
    if constexpr (!kPairs) return with_bits(words);
    const Ints top = hn::And(larger(words, hn::ShiftLeft<16>(words)), splat_int(0x7fff0000));
    if constexpr (Type() == DType::kBF16) return with_bits(top);
    const auto bits = hn::BitCast(kTag<uint32_t>, hn::ShiftRight<16>(top));
    return hn::PromoteTo(kFloats,
                         hn::BitCast(kTag<hwy::float16_t>, hn::TruncateTo(kTag<uint16_t>, bits)));
  }
};

/// Returns the range of columns [first, first + count) in rows [top, bottom).
template <typename Type>
HWY_INLINE Range range_of(Type type, const Tensor& x, int64_t top, int64_t bottom, int64_t first,
                          int64_t count) {
  using W = Words<Type>;
  Ints below[2] = {splat_int(0), splat_int(0)};
  Ints above[2] = {splat_int(0), splat_int(0)};
  Floats low = splat(0);
  Floats high = splat(0);
  const int64_t whole = count - count % (2 * W::kElements);
  for (int64_t row = top; row < bottom; ++row) {
    const void* values = x.row(row);
    for (int64_t i = first; i < first + whole; i += 2 * W::kElements) {
#pragma GCC unroll 2
      for (int k = 0; k < 2; ++k) {
        const Ints words = W::load_at(values, i + k * W::kElements);
        below[k] = W::larger(below[k], W::see(View::kNegated, words));
        above[k] = W::larger(above[k], words);
      }
    }
    for_each_vector(count - whole, [&](int64_t i, int64_t n) HWY_ATTR {
      const Floats rest = load_values(type, values, first + whole + i, n);
      low = hn::Min(low, rest);
      high = hn::Max(high, rest);
    });
  }
  return {min_of(hn::Min(low, hn::Neg(W::widen(W::larger(below[0], below[1]))))),
          max_of(hn::Max(high, W::widen(W::larger(above[0], above[1]))))};
}

inline Range range(const Tensor& x, int64_t row) {
  if (x.dtype() != DType::kI8) {
    return with_weight_type(x.dtype(), [&](auto type) HWY_ATTR {
      return range_of(type, x, row, row + 1, 0, x.columns());
    });
  }
  constexpr hn::ScalableTag<int8_t> kBytes;
  constexpr int64_t kStep = hn::MaxLanes(kBytes);
  const int8_t* codes = x.row<int8_t>(row);
  auto low = hn::Zero(kBytes);
  auto high = hn::Zero(kBytes);
  const int64_t whole = x.columns() - x.columns() % kStep;
  for (int64_t i = 0; i < whole; i += kStep) {
    low = hn::Min(low, hn::LoadU(kBytes, codes + i));
    high = hn::Max(high, hn::LoadU(kBytes, codes + i));
  }
  std::array<int8_t, 3 * kStep> rest{};
  hn::StoreU(low, kBytes, &rest[0]);
  hn::StoreU(high, kBytes, &rest[kStep]);
  std::copy(codes + whole, codes + x.columns(), &rest[2 * kStep]);
  const auto [least, greatest] = std::minmax_element(rest.begin(), rest.end());
  return {static_cast<float>(*least), static_cast<float>(*greatest)};
}

/// Returns, in lane i, the maximum of zero and the `view` of group i's values, for kLanes groups
/// from `first`. The groups fill `Vectors` vectors, or a multiple of that if `Vectors` is kLanes.
template <int Vectors, typename Type>
HWY_INLINE Floats largest_of_groups(const void* values, int64_t first, int64_t width, View view) {
  using W = Words<Type>;
  const int64_t span = kLanes * width / Vectors;
  Ints vectors[Vectors];
#pragma GCC unroll 16
  for (int k = 0; k < Vectors; ++k) vectors[k] = W::see(view, W::load_at(values, first + k * span));
  for (int64_t i = W::kElements; Vectors == kLanes && i < span; i += W::kElements) {
#pragma GCC unroll 16
    for (int k = 0; k < Vectors; ++k) {
      vectors[k] = W::larger(vectors[k], W::see(view, W::load_at(values, first + k * span + i)));
    }
  }
#if HWY_TARGET != HWY_SCALAR
  // Each round merges adjacent words, so no reduction across a vector is needed.
#pragma GCC unroll 4
  for (int count = Vectors / 2; count > 0; count /= 2) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) {
      vectors[i] = W::larger(hn::ConcatEven(kInts, vectors[2 * i + 1], vectors[2 * i]),
                             hn::ConcatOdd(kInts, vectors[2 * i + 1], vectors[2 * i]));
    }
  }
#endif
  return W::widen(vectors[0]);
}

/// Handles kLanes groups of a row at a time, which makes narrow groups cheap. Returns the number of
/// groups done.
template <int Vectors, typename Type>
HWY_INLINE int64_t min_max_of_groups(Type type, const Tensor& x, int64_t row,
                                     const QuantParams& out) {
  // Both steps have long latencies. They run in separate loops, so that the CPU overlaps several.
  constexpr int64_t kBatch = 16 * kLanes;
  std::array<float, kBatch> lows;
  std::array<float, kBatch> highs;
  const int64_t width = out.group_shape.columns;
  const int64_t groups = x.columns() / width / kLanes * kLanes;
  const void* values = x.row(row);
  for (int64_t first = 0; first < groups; first += kBatch) {
    const int64_t count = std::min(kBatch, groups - first);
    for (int64_t i = 0; i < count; i += kLanes) {
      const auto largest = [&](View view) HWY_ATTR {
        return largest_of_groups<Vectors, Type>(values, (first + i) * width, width, view);
      };
      if (out.grid.symmetric) {
        store(largest(View::kAbsolute), &highs[i]);
      } else {
        store(largest(View::kAsIs), &highs[i]);
        store(hn::Neg(largest(View::kNegated)), &lows[i]);
      }
    }
    min_max_from_ranges(type, lows.data(), highs.data(), count, out, row, first);
  }
  return groups;
}

[[maybe_unused]] HWY_FLATTEN inline void min_max_params(const Tensor& x, int64_t scale_row,
                                                        const QuantParams& out) {
  const int64_t height = out.group_shape.rows;
  const int64_t width = out.group_shape.columns;
  with_weight_type(x.dtype(), [&](auto type) HWY_ATTR {
    constexpr int64_t kElements = Words<decltype(type)>::kElements;
    int64_t group = 0;
    if (height == 1 && width % kElements == 0)
      group = min_max_of_groups<kLanes>(type, x, scale_row, out);
    if constexpr (kElements == 32) {
      if (height == 1 && width == 16)
        group = min_max_of_groups<kLanes / 2>(type, x, scale_row, out);
    }
    const int64_t bottom = std::min((scale_row + 1) * height, x.rows());
    for (; group < out.groups(); ++group) {
      const int64_t count = std::min(width, x.columns() - group * width);
      const Range range = range_of(type, x, scale_row * height, bottom, group * width, count);
      out.set(scale_row, group, out.format().min_max(range, type));
    }
  });
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
