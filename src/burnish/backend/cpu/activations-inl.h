// Vectorised activation functions, which the forward and backward kernels share.

#if defined(BURNISH_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef BURNISH_ACTIVATIONS_INL_H
#undef BURNISH_ACTIVATIONS_INL_H
#else
#define BURNISH_ACTIVATIONS_INL_H
#endif

#include <numbers>

#include "backend/backend.h"
#include "backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace burnish::cpu::HWY_NAMESPACE {

/// Computes exp(x) as 2^n exp(r), for results that are normal numbers. Highway's Exp handles all
/// inputs and takes twice as long. With |r| <= ln(2) / 2, the series' truncation error is below
/// 1e-8.
HWY_INLINE Floats normal_exp(Floats x) {
  // Adding this rounds to an integer, left in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  constexpr float kCoarseLn2 = 0x1.63p-1F;  // Has so few bits that its multiples are exact.
  constexpr float kRestOfLn2 = std::numbers::ln2 - kCoarseLn2;
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(kRounder));
  const Floats n = hn::Sub(rounded, splat(kRounder));
  const Floats r = hn::NegMulAdd(n, splat(kRestOfLn2), hn::NegMulAdd(n, splat(kCoarseLn2), x));
  Floats series = splat(1.0F / 5040);
#pragma GCC unroll 7
  for (const float factorial : {720.0F, 120.0F, 24.0F, 6.0F, 2.0F, 1.0F, 1.0F})
    series = hn::MulAdd(series, r, splat(1 / factorial));
  return with_bits(hn::Add(bits_of(series), hn::ShiftLeft<23>(bits_of(rounded))));
}

/// Computes exp(x) for x <= 0, and returns zero below -60. exp(-60) is far below the rounding error
/// of any sum that it joins, and the cut-off keeps subnormals, which are a hundred times slower,
/// out of the products that follow.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const Floats limit = splat(-60);
  return hn::IfThenZeroElse(hn::Lt(x, limit), normal_exp(hn::Max(x, limit)));
}

HWY_INLINE Floats times_sigmoid(Floats x, Floats argument) {
  const Floats small = exp_nonpositive(hn::Neg(hn::Abs(argument)));
  const Floats top = hn::IfThenElse(hn::Lt(argument, splat(0)), hn::Mul(x, small), x);
  return hn::Div(top, hn::Add(splat(1), small));
}

/// The normal CDF, with erfc by Abramowitz and Stegun's formula 7.1.26, whose error is below
/// 1.5e-7.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats z = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Floats t = hn::Div(splat(1), hn::MulAdd(splat(0.3275911F), z, splat(1)));
  Floats series = splat(0);
  for (const float term :
       {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::Mul(hn::Add(series, splat(term)), t);
  }
  const Floats tail =
      hn::Mul(hn::Mul(series, splat(0.5F)), exp_nonpositive(hn::Neg(hn::Mul(z, z))));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

/// In the tanh GELU, (1 + tanh u) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
/// Returns 2u, with the cubic term multiplied by `cubes`.
HWY_INLINE Floats gelu_argument(Floats x, float cubes = 1) {
  const Floats cubic = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(cubes * 0.044715F), splat(1)));
  return hn::Mul(cubic, splat(1.5957691216F));
}

HWY_INLINE Floats sigmoid(Floats x) { return times_sigmoid(splat(1), x); }

/// Computes log(1 + x) for x in [0, 1], as 2 atanh(z) with z = x / (2 + x). Since z <= 1/3, the
/// series' truncation error is below 1e-9.
HWY_INLINE Floats log1p_of_fraction(Floats x) {
  const Floats z = hn::Div(x, hn::Add(x, splat(2)));
  // The floor keeps the square from being subnormal.
  const Floats floored = hn::Max(z, splat(1e-10F));
  const Floats square = hn::Mul(floored, floored);
  Floats series = splat(2.0F / 15);
#pragma GCC unroll 7
  for (const float power : {13.0F, 11.0F, 9.0F, 7.0F, 5.0F, 3.0F, 1.0F})
    series = hn::MulAdd(series, square, splat(2 / power));
  return hn::Mul(series, z);
}

/// An activation's value and its derivative.
struct Curve {
  Floats value;
  Floats slope;
};

/// Returns the Curve of x * sigmoid(argument). `x_times_slope` is x times the argument's
/// derivative.
HWY_INLINE Curve gated(Floats x, Floats argument, Floats x_times_slope) {
  const Floats gate = sigmoid(argument);
  return {times_sigmoid(x, argument),
          hn::MulAdd(hn::NegMulAdd(gate, gate, gate), x_times_slope, gate)};
}

/// Once this is inlined, an unused value or derivative costs nothing.
HWY_INLINE Curve curve_of(Activation activation, Floats x) {
  const Floats limit = splat(activation.limit);
  const Floats one = splat(1);
  switch (activation.kind) {
    case Activation::kSilu: return gated(x, x, x);
    case Activation::kGelu: {
      constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
      const Floats bell = exp_nonpositive(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
      const Floats share = normal_cdf(x);
      return {hn::Mul(x, share), hn::MulAdd(hn::Mul(x, splat(kPeak)), bell, share)};
    }
    case Activation::kGeluTanh: return gated(x, gelu_argument(x), gelu_argument(x, 3));
    case Activation::kIdentity: return {x, one};
    case Activation::kSigmoid: {
      const Floats gate = sigmoid(x);
      return {gate, hn::NegMulAdd(gate, gate, gate)};
    }
    case Activation::kSoftCap: {
      const Floats unit = hn::MulSub(sigmoid(hn::Div(hn::Add(x, x), limit)), splat(2), one);
      return {hn::Mul(unit, limit), hn::NegMulAdd(unit, unit, one)};
    }
    case Activation::kClamp:
      return {hn::Add(hn::Clamp(x, hn::Neg(limit), limit), splat(activation.shift)),
              hn::IfThenZeroElse(hn::Gt(hn::Abs(x), limit), one)};
    case Activation::kCappedSwish: {
      const Floats capped = hn::Min(x, limit);
      const Floats argument = hn::Mul(capped, splat(Activation::kSwishGain));
      const Curve curve = gated(capped, argument, argument);
      return {curve.value, hn::IfThenZeroElse(hn::Gt(x, limit), curve.slope)};
    }
    case Activation::kCappedSilu: {
      const Curve curve = gated(x, x, x);
      const auto capped = hn::Gt(curve.value, limit);
      return {hn::IfThenElse(capped, limit, curve.value), hn::IfThenZeroElse(capped, curve.slope)};
    }
    case Activation::kSiluOfCapped: {
      const Floats capped = hn::IfThenElse(hn::Gt(x, limit), limit, x);
      const Curve curve = gated(capped, capped, capped);
      return {curve.value, hn::IfThenZeroElse(hn::Gt(x, limit), curve.slope)};
    }
    case Activation::kReciprocal: {
      const Floats value = hn::Div(one, hn::Add(x, splat(activation.shift)));
      return {value, hn::Neg(hn::Mul(value, value))};
    }
    case Activation::kSignedRoot: {
      const auto small = hn::Lt(hn::Abs(x), limit);
      const Floats root = hn::Sqrt(hn::IfThenElse(small, limit, hn::Abs(x)));
      return {hn::IfThenZeroElse(hn::Eq(x, splat(0)), hn::CopySign(root, x)),
              hn::IfThenZeroElse(small, hn::Div(splat(0.5F), root))};
    }
    case Activation::kReluSquared: {
      const Floats positive = hn::IfThenZeroElse(hn::Lt(x, splat(0)), x);
      return {hn::Mul(positive, positive), hn::Add(positive, positive)};
    }
    case Activation::kSoftplus:
      return {hn::Add(hn::IfThenZeroElse(hn::Lt(x, splat(0)), x),
                      log1p_of_fraction(exp_nonpositive(hn::Neg(hn::Abs(x))))),
              sigmoid(x)};
    case Activation::kExp: {
      const Floats low = splat(Activation::kMinExponent);
      const Floats high = splat(Activation::kMaxExponent);
      const Floats value = hn::IfThenZeroElse(hn::Lt(x, low), normal_exp(hn::Clamp(x, low, high)));
      return {value, hn::IfThenZeroElse(hn::Gt(x, high), value)};
    }
    case Activation::kRelu: break;
  }
  return {hn::IfThenZeroElse(hn::Lt(x, splat(0)), x), hn::IfThenElseZero(hn::Gt(x, splat(0)), one)};
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
