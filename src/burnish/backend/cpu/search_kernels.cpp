// The lanes hold different trials, so a narrow group needs no sum across a vector.

#include "backend/cpu/search_kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/search_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/ranges-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {
namespace {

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
