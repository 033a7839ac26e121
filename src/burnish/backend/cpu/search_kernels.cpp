// The searches for a group's range and for its scale. The lanes hold different candidates, so a
// narrow group needs no sum across a vector.

#include "backend/cpu/search_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/search_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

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

// Returns the error of each lane's candidate on one group.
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

// This many vectors of trials are evaluated together, so that each hides the other's latency.
constexpr int64_t kTrialVectors = 2;
using TrialVectors = std::array<GroupParamsVec, kTrialVectors>;

struct GroupData {
  const float* values;
  int64_t size;
  Range range;
  float base;
};

// The vector form of ScaleTrials::stored, for the trials from `first` on.
HWY_INLINE GroupParamsVec stored(const ScaleTrials& trials, const GroupData& data, int64_t first) {
  const Floats wanted = hn::Mul(splat(data.base), load(&trials.factors[first]));
  const Floats scale = nearest_scale(trials.format, wanted, trials.dtype);
  if (trials.format.grid.symmetric) return {scale, splat(0)};
  const Floats middle = hn::Div(splat((data.range.low + data.range.high) / 2), scale);
  const Ints odd = hn::And(hn::Iota(kInts, static_cast<int32_t>(first)), splat_int(1));
  return {scale, zero_beside(trials.format, hn::Sub(splat(-0.5F), middle), odd)};
}

// The vector form of ScaleTrials::emphasis.
HWY_INLINE void emphasize(const ScaleTrials& trials, const GroupData& data, float* importance) {
  const Floats gain = splat(trials.emphasis_gain(data.range));
  for_each_vector(data.size, [&](int64_t j, int64_t count) HWY_ATTR {
    const Floats size = hn::Mul(load(data.values + j, count), gain);
    store(hn::Add(splat(1), hn::Mul(size, size)), importance + j, count);
  });
}

// The vector form of ScaleTrials::error, which it matches bit for bit.
template <bool kSymmetric, typename Points>
HWY_INLINE void trial_errors(const Points& points, const ScaleTrials& trials, const GroupData& data,
                             const TrialVectors& tried, const float* importance, float* errors) {
  Floats reciprocals[kTrialVectors];
  Floats sums[kTrialVectors];
#pragma GCC unroll 2
  for (int64_t v = 0; v < kTrialVectors; ++v) {
    reciprocals[v] = reciprocal_of(trials.format, tried[v]);
    sums[v] = splat(0);
  }
  for (int64_t j = 0; j < data.size; ++j) {
    const Floats value = splat(data.values[j]);
    const Floats weight = splat(importance[j]);
#pragma GCC unroll 2
    for (int64_t v = 0; v < kTrialVectors; ++v) {
      Floats steps = hn::Mul(value, reciprocals[v]);
      if (!kSymmetric) steps = hn::Add(steps, decode_params(trials.format, tried[v]).zero);
      sums[v] = hn::Add(sums[v], hn::Mul(points.squared_error(steps), weight));
    }
  }
#pragma GCC unroll 2
  for (int64_t v = 0; v < kTrialVectors; ++v) {
    const Floats unit = hn::Div(tried[v].scale, splat(data.base));
    store(hn::Mul(sums[v], hn::Mul(unit, unit)), errors + v * kLanes);
  }
}

// Computes the sum of ScaleTrials::swept over a group.
template <typename Points>
HWY_INLINE void swept_trial_errors(const Points& points, const ScaleSearch& search, int64_t row,
                                   const GroupData& data, const TrialVectors& tried,
                                   float* errors) {
  Floats corrections[ScaleSearch::kMaxSwept][kTrialVectors];
  TrialVectors decoded = tried;
  Floats reciprocals[kTrialVectors];
  Floats sums[kTrialVectors];
  const float* given = search.corrections.row<float>(row);
  for (int64_t v = 0; v < kTrialVectors; ++v) {
    decoded[v] = decode_params(search.trials.format, tried[v]);
    reciprocals[v] = hn::Div(splat(1), decoded[v].scale);
    sums[v] = splat(0);
    for (int64_t j = 0; j < data.size; ++j) corrections[j][v] = splat(given[j]);
  }
  for (int64_t j = data.size - 1; j >= 0; --j) {
    const float* factor = search.factor.row<float>(j);
    Floats passed[kTrialVectors];
#pragma GCC unroll 2
    for (int64_t v = 0; v < kTrialVectors; ++v) {
      const Floats value = splat(data.values[j]);
      const Floats target = hn::MulAdd(corrections[j][v], splat(1 / factor[j]), value);
      const Floats point = points.nearest(hn::MulAdd(target, reciprocals[v], decoded[v].zero));
      const Floats rounded = points.value_of(point, decoded[v]);
      const Floats term = hn::Mul(hn::Sub(target, rounded), splat(factor[j]));
      sums[v] = hn::MulAdd(term, term, sums[v]);
      passed[v] = hn::Sub(value, rounded);
    }
    // The next column is updated first, so that its dependency chain overlaps with the others.
#pragma GCC unroll 4
    for (int64_t i = j - 1; i >= 0; --i) {
      const Floats entry = splat(factor[i]);
#pragma GCC unroll 2
      for (int64_t v = 0; v < kTrialVectors; ++v)
        corrections[i][v] = hn::MulAdd(passed[v], entry, corrections[i][v]);
    }
  }
  for (int64_t v = 0; v < kTrialVectors; ++v) store(sums[v], errors + v * kLanes);
}

// Returns the first trial with the least error. Errors are not negative, so their bits sort alike.
HWY_INLINE int best_of(const float* errors, int count) {
  uint64_t best = UINT64_MAX;
  for (int trial = 0; trial < count; ++trial)
    best = std::min(best, uint64_t{std::bit_cast<uint32_t>(errors[trial])} << 32 | trial);
  return static_cast<int>(best & UINT32_MAX);
}

HWY_FLATTEN void search_row(const ScaleSearch& search, int64_t row, const QuantParams& out) {
  static_assert(ScaleTrials::kMaxCount % (kTrialVectors * kLanes) == 0);
  const ScaleTrials& trials = search.trials;
  const int64_t size = std::min(out.group_shape.columns, search.weights.columns());
  std::vector<float> emphasis(search.importance.empty() && !search.factor.defined() ? size : 0);
  with_points(out.grid, [&](const auto& points) HWY_ATTR {
    for (int64_t group = 0; group < out.groups(); ++group) {
      const Range range =
          range_of(Element<DType::kF32>(), search.weights, row, row + 1, group * size, size);
      const GroupData data{search.weights.row<float>(row) + group * size, size, range,
                           trials.base(range)};
      if (!emphasis.empty()) emphasize(trials, data, emphasis.data());
      const float* importance =
          search.importance.empty() ? emphasis.data() : &search.importance[group * size];
      std::array<float, ScaleTrials::kMaxCount> errors;
      for (int64_t first = 0; first < trials.count; first += kTrialVectors * kLanes) {
        const TrialVectors tried = {stored(trials, data, first),
                                    stored(trials, data, first + kLanes)};
        if (search.factor.defined()) {
          swept_trial_errors(points, search, row, data, tried, &errors[first]);
        } else if (out.grid.symmetric) {
          trial_errors<true>(points, trials, data, tried, importance, &errors[first]);
        } else {
          trial_errors<false>(points, trials, data, tried, importance, &errors[first]);
        }
      }
      out.set(row, group, trials.stored(range, best_of(errors.data(), trials.count)));
    }
  });
}

const SearchKernels& search_kernels() {
  static constexpr SearchKernels kTable{search_range, search_row};
  return kTable;
}

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

BURNISH_DISPATCH(search_kernels)
