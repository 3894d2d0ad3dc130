// The smooth activations, for each Highway target.

#if defined(QFUSE_ACTIVATIONS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QFUSE_ACTIVATIONS_INL_H
#undef QFUSE_ACTIVATIONS_INL_H
#else
#define QFUSE_ACTIVATIONS_INL_H
#endif

#include <hwy/highway.h>

#include "primitives/product/micro/chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace qfuse::detail::HWY_NAMESPACE {

using FloatTag = hn::RebindToFloat<SumTag>;
using Floats = hn::Vec<FloatTag>;
constexpr FloatTag kFloats;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }

/// Only some CPUs can do this with one rounding, so reproducible results take two.
template <bool kReproducible>
HWY_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return kReproducible ? hn::Add(hn::Mul(a, b), c) : hn::MulAdd(a, b, c);
}

/// For x from -86 to 0: 2^n times the Taylor series of what is left, which is within ln(2) / 2 of
/// 0.
template <bool kReproducible>
HWY_INLINE Floats exponential(Floats x) {
  // Adding this rounds to a whole number, and leaves that in the low bits.
  const Floats rounder = splat(0x1.8p23F);
  const Floats biased = multiply_add<kReproducible>(x, splat(1.44269504F), rounder);
  const Floats n = hn::Sub(biased, rounder);
  // ln(2) in two parts, the first so short that its product is exact.
  Floats rest = multiply_add<kReproducible>(n, splat(-0.693359375F), x);
  rest = multiply_add<kReproducible>(n, splat(2.12194440e-4F), rest);
  Floats series = splat(1.F / 720);
  for (const float term : {1.F / 120, 1.F / 24, 1.F / 6, 0.5F, 1.F, 1.F}) {
    series = multiply_add<kReproducible>(series, rest, splat(term));
  }
  return hn::BitCast(
      kFloats, hn::Add(hn::BitCast(kSums, series), hn::ShiftLeft<23>(hn::BitCast(kSums, biased))));
}

/// Abramowitz and Stegun 7.1.26, whose error in erf is at most 1.5e-7.
template <bool kReproducible>
HWY_INLINE Floats gelu(Floats x) {
  // Beyond this the tail is below 1e-31, and counts as 0. So infinity never meets 0.
  const Floats distance = hn::IfThenElseZero(hn::Lt(hn::Abs(x), splat(12)), hn::Abs(x));
  const Floats z = hn::Mul(distance, splat(0.70710678F));
  const Floats t = hn::Div(splat(1), multiply_add<kReproducible>(z, splat(0.3275911F), splat(1)));
  Floats series = splat(1.061405429F);
  for (const float term : {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F}) {
    series = multiply_add<kReproducible>(series, t, splat(term));
  }
  const Floats tail =
      hn::Mul(hn::Mul(series, t), exponential<kReproducible>(hn::Neg(hn::Mul(z, z))));
  return multiply_add<kReproducible>(hn::Mul(distance, splat(-0.5F)), tail, hn::Max(x, splat(0)));
}

template <bool kReproducible>
HWY_INLINE Floats sigmoid(Floats x) {
  // Beyond this the exponential is below 1e-37, and counts as 0.
  const Floats least = splat(-86);
  const Floats falling = hn::Neg(hn::Abs(x));
  const Floats small = hn::IfThenElseZero(hn::Gt(falling, least),
                                          exponential<kReproducible>(hn::Max(falling, least)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, splat(0)), small, splat(1)), hn::Add(small, splat(1)));
}

template <bool kReproducible>
HWY_INLINE Floats hyperbolic_tangent(Floats x) {
  const Floats size = hn::Min(hn::Abs(x), splat(20));
  const Floats small = exponential<kReproducible>(hn::Mul(size, splat(-2)));
  const Floats far = hn::Div(hn::Sub(splat(1), small), hn::Add(splat(1), small));
  // Near 0 that difference would cancel, and the Taylor series is short.
  const Floats square = hn::Mul(size, size);
  Floats series = splat(62.F / 2835);
  for (const float term : {-17.F / 315, 2.F / 15, -1.F / 3, 1.F}) {
    series = multiply_add<kReproducible>(series, square, splat(term));
  }
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.3F)), hn::Mul(size, series), far),
                           x);
}

/// SiLU, or GELU's form with tanh, which is x times the sigmoid of a cubic.
template <bool kReproducible>
HWY_INLINE Floats times_sigmoid(Floats x, bool of_cubic) {
  Floats z = x;
  if (of_cubic) {
    const Floats bounded = hn::Clamp(x, splat(-20), splat(20));
    z = hn::Mul(bounded, multiply_add<kReproducible>(hn::Mul(bounded, bounded),
                                                     splat(0.0713548163F), splat(1.59576912F)));
  }
  // Beyond this the sigmoid is below 1e-34, and counts as 0. So infinity never meets 0.
  return hn::IfThenZeroElse(hn::Le(z, splat(-80)), hn::Mul(x, sigmoid<kReproducible>(z)));
}

template <bool kReproducible>
HWY_INLINE Floats hard_swish(Floats x) {
  const Floats bounded = hn::Max(x, splat(-3));
  const Floats gate = multiply_add<kReproducible>(bounded, splat(1.F / 6), splat(0.5F));
  return hn::Mul(bounded, hn::Clamp(gate, splat(0), splat(1)));
}

}  // namespace qfuse::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
