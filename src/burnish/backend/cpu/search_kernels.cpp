// The lanes hold different trials, so a narrow group needs no sum across a vector.

#include "backend/cpu/search_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/search_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

// The vectors that go through a part together, so that each hides the other's latency.
constexpr int64_t kGang = 2;
using Gang = std::array<Placed, kGang>;

struct Part {
  const float* values;
  int64_t size;
  Range range;
  float base;
};

// ScaleTrials::stored, from trial `first` on.
HWY_INLINE Placed stored(const ScaleTrials& trials, const Part& part, int64_t first) {
  const Grid& grid = trials.grid;
  const Floats wanted = hn::Mul(splat(part.base), load(&trials.factors[first]));
  if (grid.scaling == Scaling::kPowerOfTwo) return {wanted, splat(0)};
  if (grid.scaling == Scaling::kNested)
    return {hn::Max(MiniFloats(kE4M3).round(wanted), splat(Grid::kMinNestedWeightScale)), splat(0)};
  const Floats scale = round_scale(trials.dtype, wanted);
  if (grid.symmetric) return {scale, splat(0)};
  const Floats middle = hn::Div(splat((part.range.low + part.range.high) / 2), scale);
  const Ints odd = hn::And(hn::Iota(kInts, static_cast<int32_t>(first)), splat_int(1));
  const Floats zero =
      hn::Add(hn::Floor(hn::Sub(splat(-0.5F), middle)), hn::ConvertTo(kFloats, odd));
  return {scale, hn::Clamp(zero, splat(grid.min()), splat(grid.max()))};
}

// ScaleTrials::emphasis.
HWY_INLINE void emphasize(const ScaleTrials& trials, const Part& part, float* importance) {
  const Floats reach = splat(trials.reach_of(part.range));
  for_each_vector(part.size, [&](int64_t j, int64_t count) HWY_ATTR {
    const Floats size = hn::Mul(load(part.values + j, count), reach);
    store(hn::Add(splat(1), hn::Mul(size, size)), importance + j, count);
  });
}

// ScaleTrials::error, bit for bit.
template <bool kSymmetric, typename Points>
HWY_INLINE void judge(const Points& points, const ScaleTrials& trials, const Part& part,
                      const Gang& gang, const float* importance, float* errors) {
  Floats reciprocals[kGang];
  Floats sums[kGang];
#pragma GCC unroll 2
  for (int64_t v = 0; v < kGang; ++v) {
    reciprocals[v] = hn::Div(splat(trials.global_scale), gang[v].scale);
    sums[v] = splat(0);
  }
  for (int64_t j = 0; j < part.size; ++j) {
    const Floats value = splat(part.values[j]);
    const Floats weight = splat(importance[j]);
#pragma GCC unroll 2
    for (int64_t v = 0; v < kGang; ++v) {
      Floats steps = hn::Mul(value, reciprocals[v]);
      if (!kSymmetric) steps = hn::Add(steps, gang[v].zero);
      sums[v] = hn::Add(sums[v], hn::Mul(points.squared_miss(steps), weight));
    }
  }
#pragma GCC unroll 2
  for (int64_t v = 0; v < kGang; ++v) {
    const Floats unit = hn::Div(gang[v].scale, splat(part.base));
    store(hn::Mul(sums[v], hn::Mul(unit, unit)), errors + v * kLanes);
  }
}

// The sum of ScaleTrials::swept over a part.
template <typename Points>
HWY_INLINE void judge_swept(const Points& points, const ScaleSearch& search, int64_t row,
                            const Part& part, const Gang& gang, float* errors) {
  Floats corrections[ScaleSearch::kMaxSwept][kGang];
  Floats steps[kGang];
  Floats reciprocals[kGang];
  Floats sums[kGang];
  const float* given = search.corrections.row<float>(row);
  for (int64_t v = 0; v < kGang; ++v) {
    steps[v] = hn::Div(gang[v].scale, splat(search.trials.global_scale));
    reciprocals[v] = hn::Div(splat(1), steps[v]);
    sums[v] = splat(0);
    for (int64_t j = 0; j < part.size; ++j) corrections[j][v] = splat(given[j]);
  }
  for (int64_t j = part.size - 1; j >= 0; --j) {
    const float* factor = search.factor.row<float>(j);
    Floats passed[kGang];
#pragma GCC unroll 2
    for (int64_t v = 0; v < kGang; ++v) {
      const Floats value = splat(part.values[j]);
      const Floats target = hn::MulAdd(corrections[j][v], splat(1 / factor[j]), value);
      const Floats point = points.nearest(hn::MulAdd(target, reciprocals[v], gang[v].zero));
      const Floats rounded = points.value_of(point, {steps[v], gang[v].zero});
      const Floats term = hn::Mul(hn::Sub(target, rounded), splat(factor[j]));
      sums[v] = hn::MulAdd(term, term, sums[v]);
      passed[v] = hn::Sub(value, rounded);
    }
    // The next column comes first, so that its chain overlaps with the rest.
#pragma GCC unroll 4
    for (int64_t i = j - 1; i >= 0; --i) {
      const Floats entry = splat(factor[i]);
#pragma GCC unroll 2
      for (int64_t v = 0; v < kGang; ++v)
        corrections[i][v] = hn::MulAdd(passed[v], entry, corrections[i][v]);
    }
  }
  for (int64_t v = 0; v < kGang; ++v) store(sums[v], errors + v * kLanes);
}

// The first with the least error. Errors are not negative, so their bits are in their order.
HWY_INLINE int best_of(const float* errors, int count) {
  uint64_t best = UINT64_MAX;
  for (int trial = 0; trial < count; ++trial)
    best = std::min(best, uint64_t{std::bit_cast<uint32_t>(errors[trial])} << 32 | trial);
  return static_cast<int>(best & UINT32_MAX);
}

HWY_FLATTEN void search_row(const ScaleSearch& search, int64_t row, const QuantParams& out) {
  static_assert(ScaleTrials::kMaxCount % (kGang * kLanes) == 0);
  const ScaleTrials& trials = search.trials;
  const int64_t size = std::min(out.part.columns, search.weights.columns());
  std::vector<float> emphasis(search.importance.empty() && !search.factor.defined() ? size : 0);
  with_points(trials.grid, [&](const auto& points) HWY_ATTR {
    for (int64_t group = 0; group < out.groups(); ++group) {
      const Range range =
          range_of(Element<DType::kF32>(), search.weights, row, row + 1, group * size, size);
      const Part part{search.weights.row<float>(row) + group * size, size, range,
                      trials.base(range)};
      if (!emphasis.empty()) emphasize(trials, part, emphasis.data());
      const float* importance =
          search.importance.empty() ? emphasis.data() : &search.importance[group * size];
      std::array<float, ScaleTrials::kMaxCount> errors;
      for (int64_t first = 0; first < trials.count; first += kGang * kLanes) {
        const Gang gang = {stored(trials, part, first), stored(trials, part, first + kLanes)};
        if (search.factor.defined()) {
          judge_swept(points, search, row, part, gang, &errors[first]);
        } else if (trials.grid.symmetric) {
          judge<true>(points, trials, part, gang, importance, &errors[first]);
        } else {
          judge<false>(points, trials, part, gang, importance, &errors[first]);
        }
      }
      trials.grid.store(out.scales.dtype(), out.scales.row(row), out.zero_points.row<int8_t>(row),
                        group, trials.stored(range, best_of(errors.data(), trials.count)));
    }
  });
}

SearchRow search_entry() { return search_row; }

}  // namespace
}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace burnish::cpu {

HWY_EXPORT(search_entry);
SearchRow search_kernel() { return HWY_DYNAMIC_DISPATCH(search_entry)(); }

}  // namespace burnish::cpu
#endif
