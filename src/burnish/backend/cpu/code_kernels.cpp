#include "backend/cpu/code_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/code_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/packing-inl.h"
#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

// The lambdas in this file capture by value what they read in a loop. A store through a byte
// pointer could alias anything captured by reference, and the compiler would reload it each time.

// Division and rounding both have long latencies. They run in separate loops over a piece of a row,
// so that the CPU overlaps several of each.
constexpr int64_t kPiece = 2048;
struct alignas(64) Steps : std::array<float, kPiece + kLanes> {};

// Computes value / scale + zero point for columns [begin, end), before rounding.
HWY_FLATTEN HWY_NOINLINE void find_steps(const Tensor& x, int64_t row, const QuantParams& params,
                                         int64_t begin, int64_t end, float* steps) {
  const void* values = x.row(row);
  const bool symmetric = params.grid.symmetric;
  const auto divide = [&](auto type, auto quotient_type) HWY_ATTR {
    const auto run = [=](int64_t first, int64_t count, GroupParamsVec qparams) HWY_ATTR {
      for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
        const Floats value = load_values(type, values, first + i, n);
        store(steps_of(value, qparams, quotient_type, symmetric), steps + (first - begin + i));
      });
    };
    for_each_run(params, row, begin, end, run);
  };
  with_weight_type(x.dtype(), [&](auto type) HWY_ATTR {
    if (params.format().quotient_type(type) == type) return divide(type, type);
    divide(type, Element<DType::kF32>());
  });
}

HWY_FLATTEN void encode(const Tensor& x, int64_t row, const QuantParams& params, int8_t* codes) {
  with_points(params.grid, [&](auto points) HWY_ATTR {
    Steps steps;
    for (int64_t begin = 0; begin < x.columns(); begin += kPiece) {
      const int64_t count = std::min(kPiece, x.columns() - begin);
      find_steps(x, row, params, begin, begin + count, steps.data());
      for_each_vector(count, [=, from = steps.data()](int64_t i, int64_t n) HWY_ATTR {
        store_low_bits(points.nearest_code(load(from + i, n)), codes + begin + i, n);
      });
    }
  });
}

HWY_FLATTEN void fake_quantize(const Tensor& x, int64_t row, const QuantParams& params, void* out) {
  Steps steps;
  for (int64_t begin = 0; begin < x.columns(); begin += kPiece) {
    const int64_t end = std::min(begin + kPiece, x.columns());
    find_steps(x, row, params, begin, end, steps.data());
    with_weight_type(x.dtype(), [&](auto type) HWY_ATTR {
      with_points(params.grid, [&](auto points) HWY_ATTR {
        const auto run = [=, from = steps.data()](int64_t first, int64_t count,
                                                  GroupParamsVec qparams) HWY_ATTR {
          for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
            const Floats point = points.nearest(load(from + (first - begin + i), n));
            store_values(type, round_to(type, points.value_of(point, qparams)), out, first + i, n);
          });
        };
        for_each_run(params, row, begin, end, run);
      });
    });
  }
}

// Dequantizes columns [begin, end) of a row into an array of `Type`.
template <typename Type, typename Points>
struct Decoding {
  const QuantParams& params;
  Points points;
  DType decoded_type;
  int64_t row;
  int64_t begin;
  int64_t end;
  void* out;

  [[nodiscard]] HWY_INLINE Floats value_of(Floats point, GroupParamsVec qparams) const {
    const Floats value = points.value_of(point, qparams);
    if (decoded_type == Type()) return round_to(Type(), value);
    return round_to(Type(), round_to(decoded_type, value));
  }

  // The most common case: 4-bit codes, where each vector starts on a word and lies within one
  // group.
  HWY_INLINE void from_nibbles(const uint8_t* packed_row, int offset) const {
    const Floats all_points = points.point_of(hn::Sub(hn::Iota(kInts, 0), splat_int(offset)));
    const auto run = [=, self = *this](int64_t first, int64_t count,
                                       GroupParamsVec qparams) HWY_ATTR {
      const Floats table = self.value_of(all_points, qparams);
      for (int64_t i = first; i < first + count; i += kLanes) {
        const Ints stored = load_nibbles(packed_row + (i >> 1));
        // With 16 lanes, one register holds all the values that a group can take.
        const Floats values =
            kLanes == 16
                ? hn::TableLookupLanes(table, hn::IndicesFromVec(kFloats, stored))
                : self.value_of(self.points.point_of(hn::Sub(stored, splat_int(offset))), qparams);
        store_values(Type(), values, self.out, i - self.begin);
      }
    };
    for_each_run(params, row, begin, end, run);
  }

#if HWY_TARGET != HWY_SCALAR
  // Like `from_nibbles` for 16-bit values, on CPUs whose registers hold fewer than 16 floats. The
  // group size must be a multiple of 16.
  HWY_INLINE void look_up_nibbles(const uint8_t* packed_row, int offset) const {
    constexpr auto kEight = NibbleTable::kEight;
    constexpr bool kWidens = Type() == DType::kF32;
    using Narrow = std::conditional_t<kWidens, Element<DType::kBF16>, Type>;
    auto* to = static_cast<std::conditional_t<kWidens, float, uint16_t>*>(out);
    // On a float grid, the last eight points are the negatives of the first eight.
    constexpr int64_t kDistinct = std::is_same_v<Points, FloatPoints> ? 8 : 16;
    std::array<float, 16> all_points;
    for (int i = 0; i < kDistinct; i += kLanes)
      store(points.point_of(hn::Iota(kInts, i - offset)), &all_points[i]);
    const auto run = [=, self = *this](int64_t first, int64_t count,
                                       GroupParamsVec qparams) HWY_ATTR {
      std::array<uint16_t, 16> values;
      HWY_UNROLL(4)
      for (int64_t i = 0; i < kDistinct; i += kLanes)
        store_values(Narrow(), self.value_of(load(&all_points[i]), qparams), values.data(), i);
      const auto eight = hn::LoadU(kEight, &values[0]);
      const NibbleTable table(eight, kDistinct == 8 ? hn::Xor(eight, hn::Set(kEight, 0x8000))
                                                    : hn::LoadU(kEight, &values[8]));
      for (int64_t i = first; i < first + count; i += NibbleTable::kFields)
        table.look_up(packed_row + i / 2, to + (i - self.begin));
    };
    for_each_run</*Splits=*/false>(params, row, begin, end, run);
  }
#endif

  // Dequantizes columns [from, to), where `bytes[0]` is the code of column `from`.
  HWY_INLINE void from_bytes(const int8_t* bytes, int offset, int64_t from, int64_t to) const {
    const auto write = [=, self = *this](int64_t column, int64_t n,
                                         GroupParamsVec qparams) HWY_ATTR {
      const Ints stored = hn::PromoteTo(kInts, load(bytes + (column - from), n));
      const Floats point = self.points.point_of(hn::Xor(stored, splat_int(-offset)));
      store_values(Type(), self.value_of(point, qparams), self.out, column - self.begin, n);
    };
    if (params.column_groups.defined()) return scattered(from, to, write);
    for_each_run(params, row, from, to,
                 [=](int64_t first, int64_t count, GroupParamsVec qparams) HWY_ATTR {
                   for_each_vector(
                       count, [&](int64_t i, int64_t n) HWY_ATTR { write(first + i, n, qparams); });
                 });
  }

  template <typename Write>
  HWY_NOINLINE void scattered(int64_t from, int64_t to, Write write) const {
    const int64_t count = params.groups();
    std::vector<float> table(2 * count);
    load_params(params, row / params.group_shape.rows, 0, count, &table[0], &table[count]);
    for_each_vector(to - from, [&](int64_t i, int64_t n) HWY_ATTR {
      const Ints groups = load(params.column_groups.template row<int32_t>(0) + from + i, n);
      write(from + i, n,
            {hn::GatherIndex(kFloats, &table[0], groups),
             hn::GatherIndex(kFloats, &table[count], groups)});
    });
  }

  HWY_INLINE void from(const uint8_t* packed_row, BitLayout layout) const {
    [[maybe_unused]] const auto has_nibbles_in = [&](int64_t run) {
      const int64_t width = params.groups() > 1 ? params.group_shape.columns : 0;
      return layout.bits == 4 && (width | begin | end) % run == 0 &&
             !params.column_groups.defined();
    };
#if HWY_TARGET != HWY_SCALAR
    if constexpr (kLanes < 16) {
      const bool narrow = Type() != DType::kF32 || decoded_type == DType::kBF16;
      if (narrow && has_nibbles_in(NibbleTable::kFields))
        return look_up_nibbles(packed_row, layout.offset);
    }
#endif
    if constexpr (kLanes == 16 || (kLanes == 8 && Type() == DType::kF32)) {
      if (has_nibbles_in(kLanes)) return from_nibbles(packed_row, layout.offset);
    }
    std::array<int8_t, kChunkCodes> codes;
    for (int64_t start = begin / 8 * 8; start < end; start += kChunkCodes) {
      const int64_t first = std::max(start, begin);
      const int64_t stop = std::min(start + kChunkCodes, end);
      const bool whole = layout.bits == 8;
      if (!whole) unpack(packed_row + start / 8 * layout.bits, stop - start, layout, codes.data());
      from_bytes(
          whole ? reinterpret_cast<const int8_t*>(packed_row) + first : &codes[first - start],
          whole ? layout.offset : 0, first, stop);
    }
  }
};

HWY_FLATTEN void decode(const PackedWeight& weight, int64_t row, int64_t begin, int64_t end,
                        DType dtype, void* out) {
  const QuantParams& params = weight.params;
  with_weight_type(dtype, [&](auto type) HWY_ATTR {
    with_points(params.grid, [&](auto points) HWY_ATTR {
      const Decoding<decltype(type), decltype(points)> decoding{
          params, points, params.decoded_type(), row, begin, end, out};
      decoding.from(weight.packed_codes.row<uint8_t>(row), weight.layout);
    });
  });
}

// Each column depends on the one before, so the lanes hold different output channels. Several
// vectors are processed together to keep the dividers busy.
constexpr int kSweepVectors = 4;

template <typename Points>
void sweep_on(const Points& points, const SweepBlock& block, int64_t first) {
  const int64_t columns = block.weights.rows();
  Floats errors[SweepBlock::kMaxColumns][kSweepVectors];
  for (int64_t j = columns - 1; j >= 0; --j) {
    Floats sums[kSweepVectors] = {splat(0), splat(0), splat(0), splat(0)};
    for (int64_t i = columns - 1; i > j; --i) {
      const Floats factor = splat(block.factor.row<float>(i)[j]);
#pragma GCC unroll 4
      for (int v = 0; v < kSweepVectors; ++v) sums[v] = hn::MulAdd(errors[i][v], factor, sums[v]);
    }
    const Floats pivot = splat(block.factor.row<float>(j)[j]);
#pragma GCC unroll 4
    for (int v = 0; v < kSweepVectors; ++v) {
      const int64_t at = first + v * kLanes;
      const int64_t n = block.weights.columns() - at;
      errors[j][v] = splat(0);
      if (n <= 0) continue;
      const Floats weight = load(block.weights.row<float>(j) + at, n);
      const GroupParamsVec qparams{load(block.scales.row<float>(block.groups[j]) + at, n),
                                   load(block.zero_points.row<float>(block.groups[j]) + at, n)};
      Floats correction = hn::Add(load(block.corrections.row<float>(j) + at, n), sums[v]);
      if (block.keeps_zeros) correction = hn::IfThenZeroElse(hn::Eq(weight, splat(0)), correction);
      const Floats target = hn::Add(weight, hn::Div(correction, pivot));
      const Floats steps = steps_of(target, qparams, DType::kF32, true);
      const Floats value = points.value_of(points.nearest(steps), qparams);
      errors[j][v] = hn::Sub(weight, round_to(block.decoded_type, value));
      store(errors[j][v], block.weights.row<float>(j) + at, n);
      store_low_bits(points.nearest_code(steps), block.codes.row<int8_t>(j) + at, n);
    }
  }
}

void sweep(const SweepBlock& block, int64_t first) {
  with_points(block.grid, [&](const auto& points) HWY_ATTR { sweep_on(points, block, first); });
}

const CodeKernels& code_kernels() {
  static constexpr CodeKernels kTable{
      .range = range,
      .min_max_params = min_max_params,
      .encode = encode,
      .fake_quantize = fake_quantize,
      .pack = pack,
      .unpack = unpack,
      .decode = decode,
      .sweep = sweep,
      .sweep_width = kSweepVectors * kLanes,
  };
  return kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(code_kernels)
