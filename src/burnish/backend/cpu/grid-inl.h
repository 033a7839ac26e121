// Grid and QuantParams on vectors. The results are those of tensor/grid.h, bit for bit.

#if defined(BURNISH_GRID_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_GRID_INL_H
#undef BURNISH_GRID_INL_H
#else
#define BURNISH_GRID_INL_H
#endif

#include "backend/cpu/elements-inl.h"
#include "tensor/weight.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// One scale and zero point for each lane.
struct GroupParamsVec {
  Floats scale;
  Floats zero;
};

/// Returns x / scale + zero point, computed in `dtype`, before rounding to the grid.
HWY_INLINE Floats steps_of(Floats x, GroupParamsVec qparams, DType dtype, bool symmetric) {
  const Floats steps = hn::Add(round_to(dtype, hn::Div(x, qparams.scale)), qparams.zero);
  return symmetric ? steps : round_to(dtype, steps);
}

/// Rounds to an integer grid. FloatPoints has the same members for a float grid.
class IntPoints {
 public:
  HWY_INLINE explicit IntPoints(const Grid& grid)
      : min_(splat(grid.min())), max_(splat(grid.max())) {}

  [[nodiscard]] HWY_INLINE Floats nearest(Floats steps) const {
    // Some targets round -0.3 to +0.
    return hn::CopySign(hn::Round(hn::Clamp(steps, min_, max_)), steps);
  }
  /// Returns the squared distance to the nearest point.
  [[nodiscard]] HWY_INLINE Floats squared_error(Floats steps) const {
    const Floats residual = hn::Sub(steps, hn::Round(hn::Clamp(steps, min_, max_)));
    return hn::Mul(residual, residual);
  }
  /// Returns the code in the low byte of each lane.
  [[nodiscard]] HWY_INLINE Ints nearest_code(Floats steps) const {
    return bits_of(hn::Add(hn::Clamp(steps, min_, max_), splat(0x1.8p23F)));
  }
  [[nodiscard]] static HWY_INLINE Floats point_of(Ints code) {
    return hn::ConvertTo(kFloats, code);
  }
  /// Dequantizes a point, without rounding to any type.
  [[nodiscard]] static HWY_INLINE Floats value_of(Floats point, GroupParamsVec qparams) {
    return hn::Mul(hn::Sub(point, qparams.zero), qparams.scale);
  }

 private:
  Floats min_;
  Floats max_;
};

class FloatPoints {
 public:
  HWY_INLINE explicit FloatPoints(const Grid& grid) : type_(grid.mini_float()) {}

  [[nodiscard]] HWY_INLINE Floats nearest(Floats steps) const { return type_.round(steps); }
  [[nodiscard]] HWY_INLINE Floats squared_error(Floats steps) const {
    const Floats residual = hn::Sub(hn::Abs(steps), type_.round_magnitude(steps));
    return hn::Mul(residual, residual);
  }
  [[nodiscard]] HWY_INLINE Ints nearest_code(Floats steps) const { return type_.to_bits(steps); }
  [[nodiscard]] HWY_INLINE Floats point_of(Ints code) const { return type_.from_bits(code); }
  [[nodiscard]] static HWY_INLINE Floats value_of(Floats point, GroupParamsVec qparams) {
    return hn::Mul(point, qparams.scale);
  }

 private:
  MiniFloats type_;
};

/// Calls `action` with the grid's IntPoints or FloatPoints.
template <typename Action>
HWY_INLINE void with_points(const Grid& grid, Action action) {
  if (grid.floating) return action(FloatPoints(grid));
  action(IntPoints(grid));
}

/// Loads the scales that QuantParams::at returns, for kLanes consecutive groups.
HWY_INLINE Floats load_scales(const QuantParams& params, int64_t scale_row, int64_t group) {
  const void* row = params.scales.row(scale_row);
  if (params.grid.scaling == Scaling::kNested) {
    return hn::Div(load_values(Element<DType::kF8E4M3>(), row, group), splat(params.global_scale));
  }
  if (params.grid.scaling == Scaling::kPowerOfTwo) {
    const Ints exponents = hn::PromoteTo(kInts, load(static_cast<const uint8_t*>(row) + group));
    return with_bits(hn::Max(hn::ShiftLeft<23>(exponents), bits_of(splat(0x1p-127F))));
  }
  return with_weight_type(params.scales.dtype(),
                          [&](auto type) HWY_ATTR { return load_values(type, row, group); });
}

/// Calls `visit(first, count, qparams)` for each run of a row's columns in [begin, end) that lies
/// in one group. Groups must be contiguous. With `Splits`, a short group may be visited in two
/// halves.
template <bool Splits = true, typename Visit>
HWY_INLINE void for_each_run(const QuantParams& params, int64_t row, int64_t begin, int64_t end,
                             Visit visit) {
  const int64_t width = params.group_shape.columns;
  // This runs for every row, and older CPUs divide 64-bit integers several times slower.
  const auto divide = [](int64_t index, int64_t size) -> int64_t {
    return static_cast<uint32_t>(index) / static_cast<uint32_t>(size);
  };
  const int64_t scale_row = divide(row, params.group_shape.rows);
  const bool narrow = Splits && kLanes >= 8 && (width == kLanes || width == 2 * kLanes);
  std::array<float, kLanes> scales;
  std::array<float, kLanes> zeros{};
  for (int64_t group = divide(begin, width); begin < end;) {
    int64_t count = 0;
    if ((group + kLanes - 1) * width < end && kLanes > 1) {
      store(load_scales(params, scale_row, group), scales.data());
      if (!params.grid.symmetric) {
        store(load_values(Element<DType::kI8>(), params.zero_points.row(scale_row), group),
              zeros.data());
      }
      count = kLanes;
    }
    for (; count < kLanes && (group + count) * width < end; ++count) {
      const GroupParams group_params = params.at(scale_row, group + count);
      scales[count] = group_params.scale;
      zeros[count] = group_params.zero;
    }
    // For a group of one or two vectors, setting up a loop would cost more than the work.
    if (narrow && begin == group * width && begin + count * width <= end) {
      for (int64_t i = 0; i < count; ++i, begin += width) {
        const GroupParamsVec qparams{splat(scales[i]), splat(zeros[i])};
        visit(begin, kLanes, qparams);
        if (width > kLanes) visit(begin + kLanes, kLanes, qparams);
      }
      group += count;
      continue;
    }
    for (int64_t i = 0; i < count; ++i, ++group) {
      const int64_t stop = std::min(end, (group + 1) * width);
      visit(begin, stop - begin, GroupParamsVec{splat(scales[i]), splat(zeros[i])});
      begin = stop;
    }
  }
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
