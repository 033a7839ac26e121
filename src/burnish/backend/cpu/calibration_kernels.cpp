#include "backend/cpu/calibration_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/calibration_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

void summarize_columns(const Tensor& x, const Tensor& out) {
  for_each_vector(x.columns(), [&](int64_t j, int64_t n) HWY_ATTR {
    Floats low = load(x.row<float>(0) + j, n);
    Floats high = low;
    Floats magnitudes = splat(0);
    Floats squares = splat(0);
    for (int64_t i = 0; i < x.rows(); ++i) {
      const Floats values = load(x.row<float>(i) + j, n);
      low = hn::Min(low, values);
      high = hn::Max(high, values);
      magnitudes = hn::Add(magnitudes, hn::Abs(values));
      squares = hn::MulAdd(values, values, squares);
    }
    store(low, out.row<float>(kLeast) + j, n);
    store(high, out.row<float>(kGreatest) + j, n);
    store(magnitudes, out.row<float>(kMagnitudes) + j, n);
    store(squares, out.row<float>(kSquares) + j, n);
  });
}

void scale(const float* x, float factor, const float* column_factors, int64_t size, float* out) {
  for_each_vector(size, [&](int64_t i, int64_t n) HWY_ATTR {
    const Floats values = hn::Mul(load(x + i, n), splat(factor));
    store(column_factors != nullptr ? hn::Mul(values, load(column_factors + i, n)) : values,
          out + i, n);
  });
}

void hadamard(int64_t block, int64_t count, float* x) {
  int64_t span = 1;
  for (; span < std::min(block, kLanes); span *= 2) {
    const Ints lanes = hn::Iota(kInts, 0);
    const auto partners =
        hn::IndicesFromVec(kFloats, hn::Xor(lanes, splat_int(static_cast<int>(span))));
    const Floats upper = hn::ConvertTo(kFloats, hn::And(lanes, splat_int(static_cast<int>(span))));
    const Floats signs = hn::IfThenElse(hn::Gt(upper, splat(0)), splat(-1), splat(1));
    for_each_vector(count, [&](int64_t i, int64_t n) HWY_ATTR {
      const Floats values = load(x + i, n);
      store(hn::MulAdd(values, signs, hn::TableLookupLanes(values, partners)), x + i, n);
    });
  }
  for (; span < block; span *= 2) {
    for (float* lower = x; lower < x + count; lower += 2 * span) {
      for (int64_t i = 0; i < span; i += kLanes) {
        const Floats a = load(lower + i);
        const Floats b = load(lower + span + i);
        store(hn::Add(a, b), lower + i);
        store(hn::Sub(a, b), lower + span + i);
      }
    }
  }
}

template <size_t Size>
HWY_INLINE Floats polynomial(Floats x, const std::array<float, Size>& coefficients) {
  Floats sum = splat(coefficients[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < Size; ++i) sum = hn::MulAdd(sum, x, splat(coefficients[i]));
  return sum;
}

// Computes x^exponent for x from 0 to about 1, to five digits. That is enough to rank errors, and
// takes a third of the work of Log and Exp. Negligible results are clamped above the subnormals.
HWY_INLINE Floats power(Floats x, float exponent) {
  if (exponent == 2) return hn::Mul(x, x);
  if (exponent == 3) return hn::Mul(x, hn::Mul(x, x));
  // Chebyshev interpolants of log2(1.5 + t) and 2^t, for |t| up to 0.5.
  constexpr std::array kLog = {-0.024568535F, 0.04390748F, -0.07079686F,    0.14172474F,
                               -0.32061304F,  0.96182082F, 0.5849625F - 127};
  constexpr std::array kExp = {0.0096663685F, 0.055921976F, 0.24022349F, 0.69312105F, 1.0F};
  const Ints bits = bits_of(x);
  const Floats mantissa = with_bits(hn::OrAnd(bits_of(splat(1)), bits, splat_int(0x7FFFFF)));
  const Floats logarithm = hn::Add(hn::ConvertTo(kFloats, hn::ShiftRight<23>(bits)),
                                   polynomial(hn::Sub(mantissa, splat(1.5)), kLog));
  const Floats scaled = hn::Max(hn::Mul(logarithm, splat(exponent)), splat(-90));
  // Adding this constant leaves the nearest integer in the low bits.
  const Floats shifted = hn::Add(scaled, splat(0x1.8p23F));
  const Floats fraction = polynomial(hn::Sub(scaled, hn::Sub(shifted, splat(0x1.8p23F))), kExp);
  return with_bits(hn::Add(bits_of(fraction), hn::ShiftLeft<23>(bits_of(shifted))));
}

// The lanes hold different candidates, so a narrow group needs no sum across a vector.
template <typename Type, typename Points>
HWY_INLINE Floats errors_of(Type type, const Points& points, const Tensor& group,
                            GroupParamsVec qparams, bool symmetric, const RangeSearch& search,
                            const float* importance, float magnitude) {
  const Floats unit = splat(1 / std::max(magnitude, 0x1p-126F));
  const float norm = search.norm;
  // Splitting the work into two loops keeps each dependency chain short enough to overlap the next.
  constexpr int64_t kRun = 32;
  std::array<float, kRun * kLanes> errors;
  std::array<float, kRun> weights;
  Floats total = splat(0);
  for (int64_t i = 0; i < group.rows(); ++i) {
    Floats sum = splat(0);
    for (int64_t first = 0; first < group.columns(); first += kRun) {
      const int64_t count = std::min(kRun, group.columns() - first);
      for (int64_t j = 0; j < count; ++j) {
        const float value = load_float(type, group.row(i), first + j);
        weights[j] = importance != nullptr ? importance[first + j] : 1;
        if (search.by_magnitude) weights[j] *= std::hypot(value, magnitude);
        const Floats point = points.nearest(steps_of(splat(value), qparams, type, symmetric));
        const Floats error = hn::Sub(round_to(type, points.value_of(point, qparams)), splat(value));
        store(hn::Mul(hn::Abs(error), unit), &errors[j * kLanes]);
      }
      for (int64_t j = 0; j < count; ++j) {
        sum = hn::MulAdd(power(load(&errors[j * kLanes]), norm), splat(weights[j]), sum);
      }
    }
    total = hn::Add(total, sum);
  }
  return total;
}

HWY_FLATTEN Range search_range(const Tensor& group, Grid grid, const RangeSearch& search,
                               const float* importance) {
  // Stack storage for one vector of candidate scales, of any type, and one of zero points.
  std::array<float, 2 * kLanes> room;
  const auto view = [&](DType dtype, int64_t index) {
    return Tensor(dtype, {1, kLanes},
                  {std::shared_ptr<void>(), reinterpret_cast<std::byte*>(&room[index])});
  };
  const QuantParams candidates{.grid = grid,
                               .scales = view(ScaleFormat(grid).scale_type(group.dtype()), 0),
                               .zero_points = view(DType::kI8, kLanes)};
  Range best;
  float least = INFINITY;
  with_weight_type(group.dtype(), [&](auto type) HWY_ATTR {
    const Range range = range_of(type, group, 0, group.rows(), 0, group.columns());
    best = range;
    for_each_vector(std::ssize(search.factors), [&](int64_t first, int64_t count) HWY_ATTR {
      const auto moved = [&](float end) HWY_ATTR {
        const float expanded = burnish::round_to(type, end * search.expand);
        return round_to(type, hn::Mul(splat(expanded), load(&search.factors[first], count)));
      };
      std::array<float, kLanes> lows;
      std::array<float, kLanes> highs;
      store(moved(range.low), lows.data());
      store(moved(grid.symmetric ? range.magnitude() : range.high), highs.data());
      min_max_from_ranges(type, lows.data(), highs.data(), kLanes, candidates, 0, 0);
      const GroupParamsVec qparams{
          load_scales(candidates, 0, 0),
          grid.symmetric ? splat(0) : load_values(Element<DType::kI8>(), &room[kLanes], 0)};
      std::array<float, kLanes> errors;
      with_points(grid, [&](const auto& points) HWY_ATTR {
        store(errors_of(type, points, group, qparams, grid.symmetric, search, importance,
                        range.magnitude()),
              errors.data());
      });
      for (int64_t k = 0; k < count; ++k) {
        if (errors[k] < least) best = search.candidate(range, first + k, type);
        least = std::min(least, errors[k]);
      }
    });
  });
  return best;
}

const CalibrationKernels* calibration_table() {
  static constexpr CalibrationKernels kTable{summarize_columns, scale, hadamard, search_range};
  return &kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(calibration_table);
const CalibrationKernels& calibration_kernels() {
  return *HWY_DYNAMIC_DISPATCH(calibration_table)();
}

}  // namespace burnish::cpu
#endif
