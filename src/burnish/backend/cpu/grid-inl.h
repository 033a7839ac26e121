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

/// Placements, one to a lane.
struct Placed {
  Floats scale;
  Floats zero;
};

/// Where `x`, of type `dtype`, lies on its grid before rounding.
HWY_INLINE Floats steps_of(Floats x, Placed placed, DType dtype, bool symmetric) {
  const Floats steps = hn::Add(round_to(dtype, hn::Div(x, placed.scale)), placed.zero);
  return symmetric ? steps : round_to(dtype, steps);
}

/// The points of a grid of integers. FloatPoints has the same members.
class IntPoints {
 public:
  HWY_INLINE explicit IntPoints(const Grid& grid)
      : min_(splat(grid.min())), max_(splat(grid.max())) {}

  [[nodiscard]] HWY_INLINE Floats nearest(Floats steps) const {
    // Some targets round -0.3 to +0.
    return hn::CopySign(hn::Round(hn::Clamp(steps, min_, max_)), steps);
  }
  /// Of the distance to that.
  [[nodiscard]] HWY_INLINE Floats squared_miss(Floats steps) const {
    const Floats miss = hn::Sub(steps, hn::Round(hn::Clamp(steps, min_, max_)));
    return hn::Mul(miss, miss);
  }
  /// In the low byte of each lane.
  [[nodiscard]] HWY_INLINE Ints nearest_code(Floats steps) const {
    return bits_of(hn::Add(hn::Clamp(steps, min_, max_), splat(0x1.8p23F)));
  }
  [[nodiscard]] static HWY_INLINE Floats point_of(Ints code) {
    return hn::ConvertTo(kFloats, code);
  }
  /// Not yet rounded to any type.
  [[nodiscard]] static HWY_INLINE Floats value_of(Floats point, Placed placed) {
    return hn::Mul(hn::Sub(point, placed.zero), placed.scale);
  }

 private:
  Floats min_;
  Floats max_;
};

class FloatPoints {
 public:
  HWY_INLINE explicit FloatPoints(const Grid& grid) : type_(grid.mini_float()) {}

  [[nodiscard]] HWY_INLINE Floats nearest(Floats steps) const { return type_.round(steps); }
  [[nodiscard]] HWY_INLINE Floats squared_miss(Floats steps) const {
    const Floats miss = hn::Sub(hn::Abs(steps), type_.round_magnitude(steps));
    return hn::Mul(miss, miss);
  }
  [[nodiscard]] HWY_INLINE Ints nearest_code(Floats steps) const { return type_.to_bits(steps); }
  [[nodiscard]] HWY_INLINE Floats point_of(Ints code) const { return type_.from_bits(code); }
  [[nodiscard]] static HWY_INLINE Floats value_of(Floats point, Placed placed) {
    return hn::Mul(point, placed.scale);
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

/// The scales of QuantParams::at for kLanes neighbouring parts.
HWY_INLINE Floats load_scales(const QuantParams& params, int64_t band, int64_t group) {
  const void* row = params.scales.row(band);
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

/// Calls `visit(first, count, placed)` for each run of a row's columns in [begin, end) that shares
/// a placement. The parts must not be scattered. With `Splits`, short runs may come in halves.
template <bool Splits = true, typename Visit>
HWY_INLINE void for_each_run(const QuantParams& params, int64_t row, int64_t begin, int64_t end,
                             Visit visit) {
  const int64_t width = params.part.columns;
  // This runs for every row, and older processors divide 64-bit integers several times slower.
  const auto part_of = [](int64_t index, int64_t size) -> int64_t {
    return static_cast<uint32_t>(index) / static_cast<uint32_t>(size);
  };
  const int64_t band = part_of(row, params.part.rows);
  const bool narrow = Splits && kLanes >= 8 && (width == kLanes || width == 2 * kLanes);
  std::array<float, kLanes> scales;
  std::array<float, kLanes> zeros{};
  for (int64_t group = part_of(begin, width); begin < end;) {
    int64_t count = 0;
    if ((group + kLanes - 1) * width < end && kLanes > 1) {
      store(load_scales(params, band, group), scales.data());
      if (!params.grid.symmetric) {
        store(load_values(Element<DType::kI8>(), params.zero_points.row(band), group),
              zeros.data());
      }
      count = kLanes;
    }
    for (; count < kLanes && (group + count) * width < end; ++count) {
      const GroupParams group_params = params.at(band, group + count);
      scales[count] = group_params.scale;
      zeros[count] = group_params.zero;
    }
    // Setting up the loop of a run costs more than a run of one or two vectors does.
    if (narrow && begin == group * width && begin + count * width <= end) {
      for (int64_t i = 0; i < count; ++i, begin += width) {
        const Placed placed{splat(scales[i]), splat(zeros[i])};
        visit(begin, kLanes, placed);
        if (width > kLanes) visit(begin + kLanes, kLanes, placed);
      }
      group += count;
      continue;
    }
    for (int64_t i = 0; i < count; ++i, ++group) {
      const int64_t stop = std::min(end, (group + 1) * width);
      visit(begin, stop - begin, Placed{splat(scales[i]), splat(zeros[i])});
      begin = stop;
    }
  }
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
