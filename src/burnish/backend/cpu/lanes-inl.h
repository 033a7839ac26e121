// Basic vector types and functions for the SIMD kernels. Highway compiles this header once for each
// instruction set, so its include guard is a toggle.

#if defined(BURNISH_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_LANES_INL_H
#undef BURNISH_LANES_INL_H
#else
#define BURNISH_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>

/// Ends a file of kernels. It defines `cpu::function()`, which calls the file's own `function()` as
/// compiled for the best instruction set that this CPU has.
#undef BURNISH_DISPATCH
#if HWY_ONCE
#define BURNISH_DISPATCH(function)                       \
  namespace burnish::cpu {                               \
  HWY_EXPORT(function);                                  \
  decltype(HWY_STATIC_DISPATCH(function)()) function() { \
    return HWY_DYNAMIC_DISPATCH(function)();             \
  }                                                      \
  }
#else
#define BURNISH_DISPATCH(function)
#endif

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;

/// The tag for a vector of `T` with as many lanes as Floats.
template <typename T>
constexpr hn::Rebind<T, FloatTag> kTag;
constexpr FloatTag kFloats;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);

constexpr auto kInts = kTag<int32_t>;
using Ints = hn::Vec<decltype(kInts)>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints splat_int(int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE Ints bits_of(Floats values) { return hn::BitCast(kInts, values); }
HWY_INLINE Floats with_bits(Ints bits) { return hn::BitCast(kFloats, bits); }

/// Reads at most `count` values, which may be 0. The other lanes are zero.
template <typename T>
HWY_INLINE auto load(const T* from, int64_t count = kLanes) {
  if (HWY_LIKELY(count >= kLanes)) return hn::LoadU(kTag<T>, from);
  std::array<T, kLanes> part{};
  std::copy_n(from, count, part.begin());
  return hn::LoadU(kTag<T>, part.data());
}

/// Writes at most `count` values.
template <typename T, typename Vector>
HWY_INLINE void store(Vector values, T* to, int64_t count = kLanes) {
  if (HWY_LIKELY(count >= kLanes)) return hn::StoreU(values, kTag<T>, to);
  std::array<T, kLanes> part;
  hn::StoreU(values, kTag<T>, part.data());
  std::copy_n(part.begin(), count, to);
}

/// Loads the lanes of an I8 mask, starting at `index`. A null mask keeps all lanes.
HWY_INLINE hn::Mask<FloatTag> load_mask(const int8_t* mask, int64_t index, int64_t count) {
  if (mask == nullptr) return hn::FirstN(kFloats, kLanes);
  return hn::RebindMask(kFloats,
                        hn::Gt(hn::PromoteTo(kInts, load(mask + index, count)), splat_int(0)));
}

/// Calls `step(offset, count)` for each vector of an array. For full vectors `count` is a constant,
/// so that `load` and `store` compile to one instruction.
template <typename Step>
HWY_INLINE void for_each_vector(int64_t size, Step step) {
  int64_t offset = 0;
  for (; offset + kLanes <= size; offset += kLanes) step(offset, kLanes);
  if (offset < size) step(offset, size - offset);
}

HWY_INLINE float sum_of(Floats values) { return hn::GetLane(hn::SumOfLanes(kFloats, values)); }
HWY_INLINE float min_of(Floats values) { return hn::GetLane(hn::MinOfLanes(kFloats, values)); }
HWY_INLINE float max_of(Floats values) { return hn::GetLane(hn::MaxOfLanes(kFloats, values)); }

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
