// Grid on vectors. The results are those of tensor/grid.h, bit for bit.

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

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
