// Functions on whole vectors of f32, accurate to about two units in the last
// place, as a GPU's approximations are. Results below 2^-126 are flushed to 0.

// Highway includes this file once for each target.
#if defined(ATTILE_INTERPRETER_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTILE_INTERPRETER_SIMD_MATH_INL_H
#undef ATTILE_INTERPRETER_SIMD_MATH_INL_H
#else
#define ATTILE_INTERPRETER_SIMD_MATH_INL_H
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int Lanes = hn::MaxLanes(Floats());

HWY_INLINE Vector splat(float x) { return hn::Set(Floats(), x); }

/// `first + x * (second + x * (...))`.
template <typename... Rest>
HWY_INLINE Vector polynomial(Vector x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return splat(first);
  else
    return hn::MulAdd(polynomial(x, rest...), x, splat(first));
}

/// `2^(whole + part)`, for an integer in [-126, 129] and a part in [-1/2, 1/2].
HWY_INLINE Vector powerOfTwo(Vector whole, Vector part) {
  Vector power = polynomial(part, 1.0F, 0.693146978F, 0.24022242F,
                            0.0555073376F, 0.00967151798F, 0.00132647423F);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xFFFF, power.raw, whole.raw)};
#else
  // In two halves, because 2^128 is not an f32.
  hn::RebindToSigned<Floats> integers;
  auto exponent = hn::NearestInt(whole);
  auto half = hn::ShiftRight<1>(exponent);
  for (auto step : {half, hn::Sub(exponent, half)}) {
    auto biased = hn::Add(step, hn::Set(integers, 127));
    power = hn::Mul(power, hn::BitCast(Floats(), hn::ShiftLeft<23>(biased)));
  }
  return power;
#endif
}

/// Unlike `hn::Min`, keeps a NaN on every target.
HWY_INLINE Vector atMost(Vector x, float limit) {
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
}

HWY_INLINE Vector powerOfTwo(Vector x) {
  x = atMost(x, 129);
  Vector whole = hn::Round(x);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-126)),
                            powerOfTwo(whole, hn::Sub(x, whole)));
}

/// `e^x`, for `x` below 89 or NaN. Unless `Exact`, it may be as wrong as if `x`
/// had been rounded once more.
template <bool Exact = true>
HWY_INLINE Vector boundedExponential(Vector x) {
  // Adding this rounds to an integer.
  Vector rounder = splat(0x1.8p23F);
  Vector log2e = splat(0x1.715476p0F);
  Vector whole = hn::Sub(hn::MulAdd(x, log2e, rounder), rounder);
#if HWY_NATIVE_FMA
  Vector part = hn::MulSub(x, log2e, whole);
  if (Exact)
    part = hn::MulAdd(x, splat(1.92596299e-8F), part);
#else
  // The high part of ln 2 is short enough for its multiples to be exact.
  Vector rest = hn::NegMulAdd(whole, splat(0.693359375F), x);
  Vector part = hn::Mul(hn::MulAdd(whole, splat(2.12194440e-4F), rest), log2e);
#endif
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33F)), powerOfTwo(whole, part));
}

HWY_INLINE Vector exponential(Vector x) {
  return boundedExponential(atMost(x, 89));
}

HWY_INLINE Vector hyperbolicTangent(Vector x) {
  Vector size = atMost(hn::Abs(x), 10);
  Vector square = hn::Mul(size, size);
  Vector nearZero = hn::MulAdd(polynomial(square, -0.333329466F, 0.133207239F,
                                          -0.0526717382F, 0.0164374327F),
                               hn::Mul(square, size), size);
  Vector grown = hn::Add(boundedExponential(hn::Add(size, size)), splat(1));
  Vector far = hn::Sub(splat(1), hn::Div(splat(2), grown));
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Lt(size, splat(0.55F)), nearZero, far), x);
}

/// The even lanes, and the odd lanes, of `low` followed by `high`.
struct Dealt {
  Vector even;
  Vector odd;
};

HWY_INLINE Dealt deal(Vector low, Vector high) {
#if HWY_TARGET == HWY_SCALAR
  return {low, high};
#else
  return {hn::ConcatEven(Floats(), high, low),
          hn::ConcatOdd(Floats(), high, low)};
#endif
}

} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif // ATTILE_INTERPRETER_SIMD_MATH_INL_H
