#include "backend/cpu/tile_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/tile_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

// The sums, one row of the panel and one value of `a` fill the registers: 29 of 32, or 15 of 16.
constexpr int kRows = 6;
constexpr int kVectors = (HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3) ? 2 : 4;
constexpr int64_t kColumns = kVectors * kLanes;
// Panels stream from the L2 cache, faster than Intel's hardware prefetcher can follow.
constexpr int64_t kAhead = 6;
constexpr int64_t kLineFloats = 16;
// The widest tiles finish a strip of `a` so quickly that the next strip has to be prefetched.
constexpr bool kFetchesStrips = kColumns >= 64;

HWY_INLINE void finish(const Tile& tile, Floats sum, float* c, int64_t count) {
  const Floats alpha = splat(tile.alpha);
  store(tile.accumulate ? hn::MulAdd(alpha, sum, load(c, count)) : hn::Mul(alpha, sum), c, count);
}

HWY_NOINLINE void finish_ragged(const Tile& tile, const float* sums) {
  for (int64_t r = 0; r < tile.rows; ++r) {
    for_each_vector(tile.columns, [&](int64_t i, int64_t n) HWY_ATTR {
      finish(tile, load(sums + r * kColumns + i), tile.c.from(r, i).data, n);
    });
  }
}

struct InFloats {
  static HWY_INLINE Floats zero() { return splat(0); }
  static HWY_INLINE Floats add_product(Floats a, Floats b, Floats sum) {
    return hn::MulAdd(a, b, sum);
  }
  static HWY_INLINE Floats value(Floats sum, const float* /*a_end*/, const float* /*b_end*/) {
    return sum;
  }
};

template <typename Sums, int Vectors>
HWY_NOINLINE void multiply_vectors(const Tile& tile) {
  const float* a[kRows];
  decltype(Sums::zero()) sums[kRows][Vectors];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    const int64_t row = std::min<int64_t>(r, tile.rows - 1);  // A short tile repeats its last row.
    a[r] = tile.a.from(row, 0).data;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      sums[r][v] = Sums::zero();
      __builtin_prefetch(tile.c.from(row, v * kLanes).data, /*for writing*/ 1);
    }
  }
  const float* b = tile.b;
  const int64_t below = kRows * tile.a.stride;
#pragma GCC unroll 2
  for (int64_t k = 0; k < tile.depth; ++k, b += kColumns) {
    if (kFetchesStrips && k % kLineFloats == 0) {
#pragma GCC unroll 6
      for (const float* row : a) __builtin_prefetch(row + k + below, 0, /*to the second level*/ 2);
    }
    Floats across[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      across[v] = hn::Load(kFloats, b + v * kLanes);
      if (v * kLanes % kLineFloats == 0) __builtin_prefetch(b + kAhead * kColumns + v * kLanes);
    }
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const Floats down = splat(a[r][k]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = Sums::add_product(down, across[v], sums[r][v]);
    }
  }
  // A local copy cannot be aliased by the stores. Made earlier, it would stall on the caller's
  // writes.
  const Tile own = tile;
  const bool whole = tile.rows == kRows && tile.columns == Vectors * kLanes;
  std::array<float, kRows * kColumns> spilled;
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) {
      const Floats sum = Sums::value(sums[r][v], a[r] + own.depth, b + v * kLanes);
      if (HWY_LIKELY(whole)) {
        finish(own, sum, own.c.from(r, v * kLanes).data, kLanes);
      } else {
        store(sum, &spilled[r * kColumns + v * kLanes]);
      }
    }
  }
  if (!whole) finish_ragged(tile, spilled.data());
}

template <typename Sums, int Vectors = kVectors>
void multiply(const Tile& tile) {
  if constexpr (Vectors > 1) {
    if (tile.columns <= (Vectors - 1) * kLanes) return multiply<Sums, Vectors - 1>(tile);
  }
  multiply_vectors<Sums, Vectors>(tile);
}

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3

struct InInt16 {
  static HWY_INLINE Ints zero() { return splat_int(0); }
  static HWY_INLINE Ints add_product(Floats a, Floats b, Ints sum) {
    const hn::Repartition<int16_t, FloatTag> halves;
    Ints unused = zero();  // x86 adds each pair's products in that pair's own lane.
    return hn::ReorderWidenMulAccumulate(kInts, hn::BitCast(halves, a), hn::BitCast(halves, b), sum,
                                         unused);
  }
  static HWY_INLINE Floats value(Ints sum, const float* a_end, const float* b_end) {
    // Without this, GCC carries each sum through the loop in two types, and spills.
    asm("" : "+v"(sum.raw));
    return hn::Mul(hn::Mul(hn::ConvertTo(kFloats, sum), load(b_end)), splat(*a_end));
  }
};

#if HWY_TARGET <= HWY_AVX3
// Computes the same sums with VNNI's fused multiply-add, which Highway does not expose.
struct InInt16Vnni : InInt16 {
  static HWY_INLINE Ints add_product(Floats a, Floats b, Ints sum) {
    asm("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
};
#endif

// Returns the factor that scales a vector to a norm of 32760. The floor covers squares that
// underflowed.
HWY_INLINE Floats gain_for(Floats sum_of_squares) {
  return hn::Div(splat(32760), hn::Sqrt(hn::Add(sum_of_squares, splat(1e-37F))));
}

void round_row(const float* x, int64_t depth, float* out) {
  Floats squares = splat(0);
  for_each_vector(depth, [&](int64_t k, int64_t count) HWY_ATTR {
    const Floats values = load(x + k, count);
    squares = hn::MulAdd(values, values, squares);
  });
  const Floats gain = gain_for(hn::SumOfLanes(kFloats, squares));
  auto* halves = reinterpret_cast<int16_t*>(out);
  for_each_vector(depth, [&](int64_t k, int64_t count) HWY_ATTR {
    const Ints rounded = hn::NearestInt(hn::Mul(load(x + k, count), gain));
    store(hn::DemoteTo(kTag<int16_t>, rounded), halves + k, count + count % 2);
  });
  out[Int16Kernels::pair_count(depth)] = 1 / hn::GetLane(gain);
}

void round_panel(const float* panel, int64_t depth, float* out) {
  Floats gains[kVectors];
  for (Floats& squares : gains) squares = splat(0);
  for (int64_t k = 0; k < depth; ++k) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Floats values = load(panel + k * kColumns + v * kLanes);
      gains[v] = hn::MulAdd(values, values, gains[v]);
    }
  }
  for (Floats& gain : gains) gain = gain_for(gain);
  for (int64_t k = 0; k < depth; k += 2, out += kColumns) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const auto rounded = [&](int64_t row) HWY_ATTR {
        return hn::NearestInt(hn::Mul(load(panel + row * kColumns + v * kLanes), gains[v]));
      };
      const Ints low = hn::And(rounded(k), splat_int(0xFFFF));
      const Ints high = k + 1 < depth ? hn::ShiftLeft<16>(rounded(k + 1)) : splat_int(0);
      store(with_bits(hn::Or(low, high)), out + v * kLanes);
    }
  }
  for (int v = 0; v < kVectors; ++v) store(hn::Div(splat(1), gains[v]), out + v * kLanes);
}

const Int16Kernels* int16_table() {
#if HWY_TARGET <= HWY_AVX3
  static constexpr Int16Kernels kFused{round_row, round_panel, multiply<InInt16Vnni>};
  if (__builtin_cpu_supports("avx512vnni")) return &kFused;
#endif
  static constexpr Int16Kernels kPlain{round_row, round_panel, multiply<InInt16>};
  return &kPlain;
}
#else
const Int16Kernels* int16_table() { return nullptr; }
#endif

#if HWY_TARGET != HWY_SCALAR
// Loads four values into each 128-bit block of a vector, taking every fourth row.
template <typename Tag>
HWY_INLINE auto load_fours(Tag tag, Strided<const float> x) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, x.data);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, load_fours(half, x.from(hn::MaxLanes(half), 0)), load_fours(half, x));
  }
}

// Transposes four columns that are as tall as a vector is long.
template <typename Tag>
HWY_INLINE void transpose_fours(Tag tag, Strided<const float> x, Strided<float> out) {
  const auto r0 = load_fours(tag, x);
  const auto r1 = load_fours(tag, x.from(1, 0));
  const auto r2 = load_fours(tag, x.from(2, 0));
  const auto r3 = load_fours(tag, x.from(3, 0));
  const auto left_even = hn::InterleaveLower(tag, r0, r2);
  const auto left_odd = hn::InterleaveLower(tag, r1, r3);
  const auto right_even = hn::InterleaveUpper(tag, r0, r2);
  const auto right_odd = hn::InterleaveUpper(tag, r1, r3);
  hn::StoreU(hn::InterleaveLower(tag, left_even, left_odd), tag, out.data);
  hn::StoreU(hn::InterleaveUpper(tag, left_even, left_odd), tag, out.from(1, 0).data);
  hn::StoreU(hn::InterleaveLower(tag, right_even, right_odd), tag, out.from(2, 0).data);
  hn::StoreU(hn::InterleaveUpper(tag, right_even, right_odd), tag, out.from(3, 0).data);
}
#endif

// Transposes `Height` rows at a time while they fit, and the rest with shorter vectors.
template <int64_t Height = kLanes>
HWY_INLINE void transpose_square(Strided<const float> x, int64_t rows, int64_t columns,
                                 Strided<float> out) {
  int64_t i = 0;
  for (; i + Height <= rows; i += Height) {
    int64_t j = 0;
#if HWY_TARGET != HWY_SCALAR
    if constexpr (Height >= 4) {
      for (; j + 4 <= columns; j += 4)
        transpose_fours(hn::CappedTag<float, Height>(), x.from(i, j), out.from(j, i));
    }
#endif
    for (; j < columns; ++j) {
      for (int64_t k = i; k < i + Height; ++k) *out.from(j, k).data = *x.from(k, j).data;
    }
  }
  if constexpr (Height > 1) {
    if (i < rows)
      transpose_square<(Height > 4 ? Height / 2 : 1)>(x.from(i, 0), rows - i, columns,
                                                      out.from(0, i));
  }
}

void transpose(Strided<const float> x, int64_t rows, int64_t columns, Strided<float> out) {
  // Whole cache lines on both sides are used up before moving on.
  constexpr int64_t kSide = 16;
  for (int64_t top = 0; top < rows; top += kSide) {
    for (int64_t left = 0; left < columns; left += kSide) {
      transpose_square(x.from(top, left), std::min(kSide, rows - top),
                       std::min(kSide, columns - left), out.from(left, top));
    }
  }
}

void pack(Strided<const float> x, int64_t depth, int64_t width, float* panels) {
  constexpr int64_t kRowsAhead = 6;  // The rows lie too far apart for the hardware prefetcher.
  for (int64_t k = 0; k < depth; ++k) {
    const float* row = x.from(k, 0).data;
    const float* ahead = x.from(std::min(k + kRowsAhead, depth - 1), 0).data;
    for (int64_t left = 0; left < width; left += kColumns) {
      float* out = panels + left * depth + k * kColumns;
#pragma GCC unroll 4
      for (int64_t j = 0; j < kColumns; j += kLanes) {
        const int64_t rest = width - left - j;
        if (j % kLineFloats == 0 && rest > 0) __builtin_prefetch(ahead + left + j);
        store(rest > 0 ? load(row + left + j, rest) : splat(0), out + j);
      }
    }
  }
}

void pack_transposed(Strided<const float> x, int64_t depth, int64_t width, float* panels) {
  for (int64_t left = 0; left < width; left += kColumns) {
    float* panel = panels + left * depth;
    if (width - left < kColumns) std::fill_n(panel, depth * kColumns, 0.0F);
    transpose(x.from(left, 0), std::min(kColumns, width - left), depth, {panel, kColumns});
  }
}

const TileKernels& tile_kernels() {
  static const TileKernels kTable{
      .rows = kRows,
      .columns = kColumns,
      .lanes = kLanes,
      .multiply = multiply<InFloats>,
      .transpose = transpose,
      .pack = pack,
      .pack_transposed = pack_transposed,
      .int16 = int16_table(),
  };
  return kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(tile_kernels)
