// Functions on whole vectors of f32, accurate to about two units in the last
// place, as a GPU's approximations are. Results below 2^-126 are flushed to 0.

// Highway includes this file once for each target.
#if defined(ATTILE_INTERPRETER_SIMD_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ATTILE_INTERPRETER_SIMD_MATH_INL_H
#undef ATTILE_INTERPRETER_SIMD_MATH_INL_H
#else
#define ATTILE_INTERPRETER_SIMD_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cmath>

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

/// Adding this rounds to an integer, and leaves in the sum's low bits the
/// exponent field of 2 to that power.
constexpr float Rounder = 0x1.8p23F + 127;

/// `2^(whole + part)`, where `rounded` is `whole + Rounder`. The whole number
/// is from -126 to 127, or to 129 if `Large`, and the part is in [-1/2, 1/2].
template <bool Large>
HWY_INLINE Vector powerOfTwo(Vector rounded, Vector part) {
  Vector power = polynomial(part, 1.0F, 0.693146978F, 0.24022242F,
                            0.0555073376F, 0.00967151798F, 0.00132647423F);
#if HWY_TARGET == HWY_AVX3
  return Vector{_mm512_maskz_scalef_ps(0xFFFF, power.raw,
                                       hn::Sub(rounded, splat(Rounder)).raw)};
#else
  if constexpr (Large) {
    // In two steps, because 2^128 is not an f32.
    auto isLarge = hn::Gt(rounded, splat(Rounder));
    rounded = hn::Sub(rounded, hn::IfThenElseZero(isLarge, splat(2)));
    power = hn::Mul(power, hn::IfThenElse(isLarge, splat(4), splat(1)));
  }
  auto bits = hn::BitCast(hn::RebindToSigned<Floats>(), rounded);
  return hn::Mul(power, hn::BitCast(Floats(), hn::ShiftLeft<23>(bits)));
#endif
}

/// Passes over a NaN in `x`, and keeps one in `other`.
HWY_INLINE Vector maximum(Vector x, Vector other) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Max(x, other);
#else
  return hn::IfThenElse(hn::Gt(x, other), x, other);
#endif
}

/// Unlike `hn::Min`, keeps a NaN on every target.
HWY_INLINE Vector atMost(Vector x, float limit) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSE4
  return hn::Min(splat(limit), x);
#else
  return hn::IfThenElse(hn::Gt(x, splat(limit)), splat(limit), x);
#endif
}

HWY_INLINE Vector powerOfTwo(Vector x) {
  x = atMost(x, 129);
  Vector rounded = hn::Add(x, splat(Rounder));
  Vector part = hn::Sub(x, hn::Sub(rounded, splat(Rounder)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-126)),
                            powerOfTwo<true>(rounded, part));
}

/// `e^x`, for `x` below 88 or NaN; or below 89, if `Large`. Unless `Exact`, it
/// may be as wrong as if `x` had been rounded once more.
template <bool Exact = true, bool Large = false>
HWY_INLINE Vector boundedExponential(Vector x) {
  Vector log2e = splat(0x1.715476p0F);
  Vector rounded = hn::MulAdd(x, log2e, splat(Rounder));
  Vector whole = hn::Sub(rounded, splat(Rounder));
#if HWY_NATIVE_FMA
  Vector part = hn::MulSub(x, log2e, whole);
  if (Exact)
    part = hn::MulAdd(x, splat(1.92596299e-8F), part);
#else
  // The high part of ln 2 is short enough for its multiples to be exact.
  Vector rest = hn::NegMulAdd(whole, splat(0.693359375F), x);
  Vector part = hn::Mul(hn::MulAdd(whole, splat(2.12194440e-4F), rest), log2e);
#endif
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87.33F)),
                            powerOfTwo<Large>(rounded, part));
}

HWY_INLINE Vector exponential(Vector x) {
  if (HWY_LIKELY(hn::AllFalse(Floats(), hn::Gt(x, splat(87)))))
    return boundedExponential(x);
  return boundedExponential<true, true>(atMost(x, 89));
}

/// With `x = 2^e * (1 + f)`, `ln(1 + f)` is an odd series in `f / (2 + f)`.
template <bool Binary = false>
HWY_INLINE Vector logarithm(Vector x) {
  hn::RebindToSigned<Floats> tag;
  auto isSubnormal = hn::Lt(x, splat(0x1p-126F));
  Vector normal = hn::IfThenElse(isSubnormal, hn::Mul(x, splat(0x1p23F)), x);
  auto rootOfHalf = hn::Set(tag, 0x3F3504F3);
  auto bits = hn::Sub(hn::BitCast(tag, hn::Abs(normal)), rootOfHalf);
  Vector e = hn::Sub(hn::ConvertTo(Floats(), hn::ShiftRight<23>(bits)),
                     hn::IfThenElseZero(isSubnormal, splat(23)));
  auto near = hn::Add(hn::And(bits, hn::Set(tag, 0x7FFFFF)), rootOfHalf);
  Vector f = hn::Sub(hn::BitCast(Floats(), near), splat(1));
  Vector s = hn::Div(f, hn::Add(f, splat(2))), square = hn::Mul(s, s);
  Vector series = polynomial(square, 0.66666696F, 0.39988008F, 0.29580497F);
  Vector part = hn::NegMulAdd(s, hn::NegMulAdd(square, series, f), f);
  Vector usual =
      Binary ? hn::MulAdd(part, splat(0x1.715476p0F), e)
             : hn::MulAdd(e, splat(0.693359375F),
                          hn::NegMulAdd(e, splat(2.12194440e-4F), part));
  Vector unusual =
      hn::IfThenElse(hn::Eq(x, splat(0)), splat(-HUGE_VALF), hn::Sqrt(x));
  return hn::IfThenElse(
      hn::And(hn::Gt(x, splat(0)), hn::Lt(x, splat(HUGE_VALF))), usual,
      unusual);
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

/// From 1 on, the logarithm of `1 - erf(x)` is nearly a parabola.
HWY_INLINE Vector errorFunction(Vector x) {
  Vector size = atMost(hn::Abs(x), 4);
  Vector nearZero =
      hn::MulAdd(polynomial(hn::Mul(size, size), 0.128379166F, -0.37612626F,
                            0.112835854F, -0.026853811F, 0.00518832542F,
                            -0.000801017333F, 7.85378725e-05F),
                 size, size);
  Vector rest = boundedExponential(polynomial(
      hn::Sub(size, splat(1)), -1.84960556F, -2.6389668F, -0.843117595F,
      -0.0415035076F, 0.00989547651F, -0.00182939344F, 0.000186381658F));
  return hn::CopySignToAbs(
      hn::IfThenElse(hn::Lt(size, splat(1)), nearZero, hn::Sub(splat(1), rest)),
      x);
}

/// The sine or the cosine. Highway's are accurate only for modest angles.
template <bool IsCosine>
HWY_INLINE Vector wave(Vector x) {
  constexpr float Modest = 39000;
  auto isModest = hn::Lt(hn::Abs(x), splat(Modest));
  Vector angle = hn::IfThenElseZero(isModest, x);
  Vector usual = IsCosine ? hn::Cos(Floats(), angle)
                          : hn::IfThenElse(hn::Eq(x, splat(0)), x,
                                           hn::Sin(Floats(), angle));
  if (HWY_LIKELY(hn::AllTrue(Floats(), isModest)))
    return usual;
  std::array<float, Lanes> lanes;
  hn::StoreU(x, Floats(), lanes.data());
  for (float &lane : lanes)
    lane = IsCosine ? std::cos(lane) : std::sin(lane);
  return hn::IfThenElse(isModest, usual, hn::LoadU(Floats(), lanes.data()));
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
