// A vector of 32-bit words holds kLanes runs of packed codes, which are multiplied without being
// unpacked. The token is reordered to match them once, whereas unpacking would be paid for every
// row.

#include "backend/cpu/thin_kernels.h"

#include <bit>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/thin_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/scale_format-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

constexpr int64_t kStepBytes = 4 * kLanes;

// Rows go four at a time, so that they share the token's loads and their sums are independent. If
// fewer are left, the last row is repeated.
constexpr int kRows = 4;
template <typename T>
using PerRow = std::array<T, kRows>;

template <typename Make>
HWY_INLINE auto per_row(Make make) {
  return std::array{make(0), make(1), make(2), make(3)};
}

HWY_INLINE void store_sums(const PerRow<Floats>& totals, int64_t count, float* out) {
  const auto sums = per_row([&](int r) HWY_ATTR { return sum_of(totals[r]); });
  for (int r = 0; r < kRows; ++r) out[std::min<int64_t>(r, count - 1)] = sums[r];
}

// Returns the prefetch distance: the offset to the row that will be read about 2 kB later.
int64_t prefetch_distance(int64_t row_bytes, int64_t stride) {
  return round_up(ceil_div(2048, row_bytes), kRows) * stride;
}

int64_t fields_in_word(const PackedWeight& weight) { return 32 / weight.layout.bits; }
int64_t steps_in_row(const PackedWeight& weight) {
  return ceil_div(weight.columns, kLanes * fields_in_word(weight));
}

// Whether `multiply` supports a packed weight. Each word must lie within one group.
bool is_regular(const PackedWeight& weight) {
  const auto& [bits, offset] = weight.layout;
  const QuantParams& params = weight.params;
  const int64_t width = params.group_shape.columns;
  const bool suits =
      params.grid.floating ? bits == params.grid.bits && offset == 0 : bits == 8 || offset != 0;
  return (bits == 4 || bits == 8) && suits && params.scales.defined() &&
         !params.column_groups.defined() &&
         (params.groups() == 1 ||
          (std::has_single_bit(static_cast<uint64_t>(width)) && width >= fields_in_word(weight)));
}

// Each step of a row takes one vector for each bit field of a word, and one for the inputs' sums.
int64_t arranged_size(const Weight& weight) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) return input_width(weight);
  return is_regular(*packed) ? steps_in_row(*packed) * (fields_in_word(*packed) + 1) * kLanes : 0;
}

void arrange(const Weight& weight, const float* x, float* arranged) {
  const auto* packed = std::get_if<PackedWeight>(&weight);
  if (packed == nullptr) return void(std::copy_n(x, input_width(weight), arranged));
  const int64_t per_word = fields_in_word(*packed);
  // An integer field is masked but not shifted down, so its input is scaled down instead.
  std::array<float, 8> factors;
  for (int k = 0; k < per_word; ++k) {
    const bool shifted = packed->params.grid.floating || k + 1 == per_word;
    factors[k] = shifted ? 1 : 1 / static_cast<float>(1 << k * packed->layout.bits);
  }
  for (int64_t column = 0; column < packed->columns; arranged += (per_word + 1) * kLanes) {
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      float sum = 0;
      for (int64_t k = 0; k < per_word; ++k, ++column) {
        const float value = column < packed->columns ? x[column] : 0;
        arranged[k * kLanes + lane] = value * factors[k];
        sum += value;
      }
      arranged[per_word * kLanes + lane] = sum;
    }
  }
}

// (code - zero) * scale * x, summed over a word, is (field . x - (offset + zero) * sum x) * scale.
template <int Bits, bool Symmetric>
class IntWords {
 public:
  static constexpr int kFields = 32 / Bits;
  static constexpr bool kSymmetric = Symmetric;

  HWY_INLINE explicit IntWords(const PackedWeight& weight)
      : flip_(splat_int(weight.layout.offset == 0 ? static_cast<int32_t>(0x80808080) : 0)) {}

  template <typename ParamsOf>
  HWY_INLINE void add(PerRow<Ints> words, const float* x, ParamsOf params_of,
                      PerRow<Floats>& totals) const {
    if constexpr (Bits == 8)
      words = per_row([&](int r) HWY_ATTR { return hn::Xor(words[r], flip_); });
    auto sums = per_row([&](int r) HWY_ATTR {
      const Floats lowest = splat(-(1 << (Bits - 1)));
      return hn::Mul(Symmetric ? lowest : hn::Sub(lowest, params_of(r).zero),
                     load(x + kFields * kLanes));
    });
#pragma GCC unroll 8
    for (int k = 0; k < kFields; ++k) {
      sums = per_row([&](int r) HWY_ATTR {
        return hn::MulAdd(field_of(words[r], k), load(x + k * kLanes), sums[r]);
      });
    }
    totals =
        per_row([&](int r) HWY_ATTR { return hn::MulAdd(sums[r], params_of(r).scale, totals[r]); });
  }

 private:
  static HWY_INLINE Floats field_of(Ints words, int k) {
    const auto top = hn::ShiftRight<32 - Bits>(hn::BitCast(kTag<uint32_t>, words));
    if (k + 1 == kFields) return hn::ConvertTo(kFloats, hn::BitCast(kInts, top));
    return hn::ConvertTo(kFloats, hn::And(words, splat_int(((1 << Bits) - 1) << k * Bits)));
  }

  Ints flip_;  // Converts two's complement bytes to offset binary.
};

template <int Bits>
class FloatWords {
 public:
  static constexpr int kFields = 32 / Bits;
  static constexpr bool kSymmetric = true;

  HWY_INLINE explicit FloatWords(const PackedWeight& weight)
      : type_(Bits == 8 ? kE4M3 : kE2M1),
        // A power-of-two scale leaves a small float exact in any type.
        rounding_(weight.params.format().has_exponents() ? DType::kF32
                                                         : weight.params.decoded_type()) {}

  template <typename ParamsOf>
  HWY_INLINE void add(const PerRow<Ints>& words, const float* x, ParamsOf params_of,
                      PerRow<Floats>& totals) const {
    for (int r = 0; r < kRows; ++r)
      totals[r] = hn::Add(totals[r], dot(words[r], x, params_of(r).scale));
  }

 private:
  HWY_INLINE Floats dot(Ints words, const float* x, Floats scale) const {
    Floats sum = splat(0);
#pragma GCC unroll 8
    for (int k = 0; k < kFields; ++k, words = hn::ShiftRight<Bits>(words)) {
      const Floats value = round_to(rounding_, hn::Mul(type_.from_bits(words), scale));
      sum = hn::MulAdd(value, load(x + k * kLanes), sum);
    }
    return sum;
  }

  MiniFloats type_;
  DType rounding_;
};

template <typename Words>
HWY_FLATTEN HWY_NOINLINE void multiply_packed(const PackedWeight& weight, const float* x,
                                              int64_t begin, int64_t end, float* out) {
  constexpr int64_t kStrip = 32;
  constexpr int64_t kStep = Words::kFields * kLanes;
  const Words words(weight);
  const QuantParams& params = weight.params;
  const int64_t groups = params.groups();
  const int shift =
      groups > 1 ? std::countr_zero(static_cast<uint64_t>(params.group_shape.columns)) : 31;
  const auto spread = hn::IndicesFromVec(
      kFloats, hn::ShiftRightSame(hn::Mul(hn::Iota(kInts, 0), splat_int(Words::kFields)), shift));
  const bool in_line = params.group_shape.rows == 1 && params.scales.stride() == groups &&
                       (params.grid.symmetric || params.zero_points.stride() == groups);
  // A row's last step may read the next row's scales. They are finite, and multiply zero inputs.
  const int64_t room = kStrip * groups + 2 * kLanes;
  std::vector<float> table(2 * room);
  const int64_t steps = steps_in_row(weight);
  const int64_t stride = weight.packed_codes.stride() * size_of(weight.packed_codes.dtype());
  const auto* first_row = weight.packed_codes.row<uint8_t>(0);
  const int64_t bytes = weight.packed_codes.storage_bytes();
  const int64_t lead = prefetch_distance(weight.packed_codes.row_bytes(), stride);
  PerRow<std::vector<uint8_t>> padded;
  for (int64_t top = begin; top < end; top += kStrip) {
    const int64_t rows = std::min(kStrip, end - top);
    for (int64_t i = 0; i < (in_line ? 1 : rows); ++i) {
      load_params(params, (top + i) / params.group_shape.rows, 0, in_line ? rows * groups : groups,
                  &table[i * groups], &table[room + i * groups]);
    }
    for (int64_t i = 0; i < rows; i += kRows) {
      const auto own = per_row([&](int r) { return std::min(i + r, rows - 1); });
      const auto row_starts = per_row([&](int r) -> const uint8_t* {
        const int64_t start = (top + own[r]) * stride;
        if (HWY_LIKELY(start + steps * kStepBytes <= bytes)) return first_row + start;
        padded[r].assign(first_row + start, first_row + start + weight.packed_codes.row_bytes());
        padded[r].resize(steps * kStepBytes);
        return padded[r].data();
      });
      auto totals = per_row([](int /*r*/) HWY_ATTR { return splat(0); });
      for (int64_t step = 0; step < steps; ++step) {
        const auto loaded = per_row([&](int r) HWY_ATTR {
          const uint8_t* from = row_starts[r] + step * kStepBytes;
          __builtin_prefetch(from + lead);
          return hn::LoadU(kInts, reinterpret_cast<const int32_t*>(from));
        });
        const auto params_of = [&](int r) HWY_ATTR {
          const float* scales = &table[own[r] * groups + (step * kStep >> shift)];
          return GroupParamsVec{
              hn::TableLookupLanes(load(scales), spread),
              Words::kSymmetric ? splat(0) : hn::TableLookupLanes(load(scales + room), spread)};
        };
        words.add(loaded, x + step * (kStep + kLanes), params_of, totals);
      }
      store_sums(totals, rows - i, out + top + i);
    }
  }
}

template <int Bits>
auto multiplier_of(const Grid& grid) {
  if (grid.floating) return multiply_packed<FloatWords<Bits>>;
  return grid.symmetric ? multiply_packed<IntWords<Bits, true>>
                        : multiply_packed<IntWords<Bits, false>>;
}

template <DType Type>
HWY_FLATTEN void dots_of(Element<Type> type, const void* rows, int64_t stride, int64_t count,
                         const float* x, int64_t size, float* out) {
  constexpr int64_t kSize = Type == DType::kF32 ? 4 : 2;
  const int64_t lead = prefetch_distance(size * kSize, stride * kSize);
  for (int64_t i = 0; i < count; i += kRows) {
    const auto own = per_row([&](int r) {
      return static_cast<const std::byte*>(rows) + std::min(i + r, count - 1) * stride * kSize;
    });
    auto totals = per_row([](int /*r*/) HWY_ATTR { return splat(0); });
    const auto add = [&](int64_t j, int64_t n) HWY_ATTR {
      totals = per_row([&](int r) HWY_ATTR {
        return hn::MulAdd(load_values(type, own[r], j, n), load(x + j, n), totals[r]);
      });
    };
    constexpr int64_t kLine = std::max(64 / kSize, kLanes);
    int64_t done = 0;
    for (; done + kLine <= size; done += kLine) {
      for (const std::byte* row : own) __builtin_prefetch(row + done * kSize + lead);
#pragma GCC unroll 4
      for (int64_t j = 0; j < kLine; j += kLanes) add(done + j, kLanes);
    }
    for (; done < size; done += kLanes) add(done, size - done);
    store_sums(totals, count - i, out + i);
  }
}

void multiply(const Weight& weight, const float* x, int64_t begin, int64_t end, float* out) {
  if (const auto* packed = std::get_if<PackedWeight>(&weight)) {
    const Grid& grid = packed->params.grid;
    const auto kernel = packed->layout.bits == 4 ? multiplier_of<4>(grid) : multiplier_of<8>(grid);
    return kernel(*packed, x, begin, end, out);
  }
  const auto& dense = std::get<Tensor>(weight);
  with_weight_type(dense.dtype(), [&](auto type) HWY_ATTR {
    dots_of(type, dense.row(begin), dense.stride(), end - begin, x, dense.columns(), out + begin);
  });
}

void dots(Strided<const float> rows, int64_t count, const float* x, int64_t size, float* out) {
  dots_of(Element<DType::kF32>(), rows.data, rows.stride, count, x, size, out);
}

// Handles the columns from `done` on, `Vectors` vectors at a time, and returns where it stopped.
template <int Vectors>
HWY_INLINE int64_t weighted_sum_vectors(Strided<const float> rows, int64_t count,
                                        const float* weights, int64_t done, int64_t size,
                                        float* out) {
  constexpr int64_t kWidth = Vectors * kLanes;
  const int64_t lead = prefetch_distance(4 * kWidth, rows.stride);
  for (; done + kWidth <= size; done += kWidth) {
    Floats sums[Vectors];  // A std::array cannot construct NEON vectors.
    for (Floats& sum : sums) sum = splat(0);
    for (int64_t i = 0; i < count; ++i) {
      const float* row = rows.from(i, done).data;
#pragma GCC unroll 8
      for (int k = 0; k < Vectors; ++k) {
        if (k * kLanes % 16 == 0) __builtin_prefetch(row + k * kLanes + lead);
        sums[k] = hn::MulAdd(splat(weights[i]), load(row + k * kLanes), sums[k]);
      }
    }
#pragma GCC unroll 8
    for (int k = 0; k < Vectors; ++k) store(sums[k], out + done + k * kLanes);
  }
  return done;
}

void weighted_sum(Strided<const float> rows, int64_t count, const float* weights, int64_t size,
                  float* out) {
  int64_t done = weighted_sum_vectors<8>(rows, count, weights, 0, size, out);
  done = weighted_sum_vectors<4>(rows, count, weights, done, size, out);
  for_each_vector(size - done, [&](int64_t j, int64_t n) HWY_ATTR {
    Floats sum = splat(0);
    for (int64_t i = 0; i < count; ++i)
      sum = hn::MulAdd(splat(weights[i]), load(rows.from(i, done + j).data, n), sum);
    store(sum, out + done + j, n);
  });
}

void decay(Strided<float> rows, int64_t count, const float* factors, int64_t size) {
  for_each_vector(size, [&](int64_t j, int64_t n) HWY_ATTR {
    const Floats own = load(factors + j, n);
    for (int64_t i = 0; i < count; ++i) {
      float* values = rows.from(i, j).data;
      const Floats product = hn::Mul(own, load(values, n));
      store(hn::IfThenZeroElse(hn::Lt(hn::Abs(product), splat(1e-25F)), product), values, n);
    }
  });
}

void convolve(Strided<const float> rows, Strided<const float> taps, int64_t count,
              const float* bias, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t j, int64_t n) HWY_ATTR {
    Floats sum = bias != nullptr ? load(bias + j, n) : splat(0);
    for (int64_t i = 0; i < count; ++i)
      sum = hn::MulAdd(load(taps.from(i, j).data, n), load(rows.from(i, j).data, n), sum);
    store(sum, out + j, n);
  });
}

void reduce(Strided<const float> rows, int64_t count, Reduction reduction, int64_t size,
            Strided<float> out) {
  for_each_vector(size, [&](int64_t j, int64_t n) HWY_ATTR {
    Floats total = load(rows.data + j, n);
    for (int64_t i = 1; i < count; ++i) {
      const Floats next = load(rows.from(i, j).data, n);
      total = reduction == Reduction::kSum ? hn::Add(total, next) : hn::Max(total, next);
    }
    for (int64_t i = 0; i < count; ++i) store(total, out.from(i, j).data, n);
  });
}

const ThinKernels& thin_kernels() {
  static constexpr ThinKernels kTable{
      .arranged_size = arranged_size,
      .arrange = arrange,
      .multiply = multiply,
      .dots = dots,
      .weighted_sum = weighted_sum,
      .decay = decay,
      .convolve = convolve,
      .reduce = reduce,
  };
  return kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(thin_kernels)
