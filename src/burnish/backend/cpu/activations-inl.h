// The functions that layers and their gradients share, on vectors.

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

/// exp(x) as 2^n exp(r), where it is a normal number. Highway's takes twice as long, to cover the
/// rest. With |r| <= ln(2) / 2, what the series leaves out is below 1e-8.
HWY_INLINE Floats normal_exp(Floats x) {
  constexpr float kRounder = 0x1.8p23F;     // A sum with it is whole, and has n in its lowest bits.
  constexpr float kCoarseLn2 = 0x1.63p-1F;  // So short that its multiples are exact.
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

/// exp(x), for x <= 0. exp(-60) is far below the rounding error of any sum that it joins. Stopping
/// there keeps subnormals, which are a hundred times slower, out of the products that follow.
HWY_INLINE Floats decay(Floats x) {
  const Floats limit = splat(-60);
  return hn::IfThenZeroElse(hn::Lt(x, limit), normal_exp(hn::Max(x, limit)));
}

HWY_INLINE Floats times_sigmoid(Floats x, Floats argument) {
  const Floats small = decay(hn::Neg(hn::Abs(argument)));
  const Floats top = hn::IfThenElse(hn::Lt(argument, splat(0)), hn::Mul(x, small), x);
  return hn::Div(top, hn::Add(splat(1), small));
}

/// Phi(x), with erfc by Abramowitz and Stegun's formula 7.1.26, whose error is below 1.5e-7.
HWY_INLINE Floats normal_share(Floats x) {
  const Floats z = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Floats t = hn::Div(splat(1), hn::MulAdd(splat(0.3275911F), z, splat(1)));
  Floats series = splat(0);
  for (const float term :
       {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = hn::Mul(hn::Add(series, splat(term)), t);
  }
  const Floats tail = hn::Mul(hn::Mul(series, splat(0.5F)), decay(hn::Neg(hn::Mul(z, z))));
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

/// (1 + tanh u) / 2 is sigmoid(2u), and u = sqrt(2 / pi) * (x + 0.044715 x^3). This is 2u, with
/// `cubes` times the cubic term.
HWY_INLINE Floats gelu_argument(Floats x, float cubes = 1) {
  const Floats cubic = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), splat(cubes * 0.044715F), splat(1)));
  return hn::Mul(cubic, splat(1.5957691216F));
}

HWY_INLINE Floats sigmoid(Floats x) { return times_sigmoid(splat(1), x); }

/// An activation's value and its derivative.
struct Curve {
  Floats value;
  Floats slope;
};

/// Of x * sigmoid(argument), given x times the argument's derivative.
HWY_INLINE Curve gated(Floats x, Floats argument, Floats lean) {
  const Floats gate = sigmoid(argument);
  return {times_sigmoid(x, argument), hn::MulAdd(hn::NegMulAdd(gate, gate, gate), lean, gate)};
}

/// Once inlined, whichever half is not used costs nothing.
HWY_INLINE Curve curve_of(Activation activation, Floats x) {
  const Floats limit = splat(activation.limit);
  const Floats one = splat(1);
  switch (activation.kind) {
    case Activation::kSilu: return gated(x, x, x);
    case Activation::kGelu: {
      constexpr float kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
      const Floats bell = decay(hn::Mul(hn::Mul(x, x), splat(-0.5F)));
      const Floats share = normal_share(x);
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
    case Activation::kRelu: break;
  }
  return {hn::IfThenZeroElse(hn::Lt(x, splat(0)), x), hn::IfThenElseZero(hn::Gt(x, splat(0)), one)};
}

}  // namespace burnish::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
