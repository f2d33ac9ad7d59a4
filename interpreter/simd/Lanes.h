// Elementwise.def's rows as functions of one lane, and the helpers that they
// call. Those that matter for speed are free of branches, so that their loops
// vectorise.

#ifndef ATTILE_INTERPRETER_SIMD_LANES_H
#define ATTILE_INTERPRETER_SIMD_LANES_H

#include "interpreter/simd/Simd.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <tuple>
#include <type_traits>

namespace attile::interpreter::simd {

constexpr float Infinity = std::numeric_limits<float>::infinity();

constexpr uint32_t bitsOf(float x) { return std::bit_cast<uint32_t>(x); }
constexpr float floatOf(uint32_t bits) { return std::bit_cast<float>(bits); }
constexpr float twoTo(int exponent) { return floatOf((127 + exponent) << 23); }

/// The larger, counting +0 above -0; `b` if either is NaN.
inline float larger(float a, float b) {
  float tied = floatOf(bitsOf(a) & bitsOf(b));
  float unequal = a > b ? a : b;
  return a == b ? tied : unequal;
}

template <typename T>
T negated(T a) {
  return static_cast<T>(0 - static_cast<std::make_unsigned_t<T>>(a));
}

// Neither traps: a lane that the kernel goes on to discard may hold anything.
template <typename T>
T quotient(T a, T b) {
  bool negates = std::is_signed_v<T> && b == static_cast<T>(-1);
  T divisor = b == 0 || negates ? 1 : b, usual;
  // Vectors divide only floats. A double is too exact to cross a whole number.
  if constexpr (std::is_same_v<T, int32_t>)
    usual = static_cast<T>(static_cast<double>(a) / divisor);
  else
    usual = a / divisor;
  return negates ? negated(a) : b == 0 ? 0 : usual;
}

template <typename T>
T rest(T a, T b) {
  using Bits = std::make_unsigned_t<T>;
  return b == 0 ? 0 : static_cast<T>(a - static_cast<Bits>(quotient(a, b)) * b);
}

template <typename T>
T highProduct(T a, T b) {
  using Long = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  using Huge = std::conditional_t<std::is_signed_v<T>, __int128_t, __uint128_t>;
  using Double = std::conditional_t<sizeof(T) == 4, Long, Huge>;
  return static_cast<T>(static_cast<Double>(a) * b >> 8 * sizeof(T));
}

/// Converts as a GPU does: toward zero, to the nearest end if out of range, and
/// NaN to 0.
template <typename T>
T saturated(float a) {
  using Limits = std::numeric_limits<T>;
  constexpr float Above = twoTo(Limits::digits);
  constexpr auto Lowest = static_cast<float>(Limits::min());
  T inside = static_cast<T>(a > Lowest && a < Above ? a : 0);
  T high = a >= Above ? Limits::max() : inside;
  return a <= Lowest ? Limits::min() : high;
}

/// Drops the low `Dropped` bits, rounding to the nearest and ties to even.
template <int Dropped>
constexpr uint32_t roundedOff(uint32_t bits) {
  return (bits + (1U << (Dropped - 1)) - 1 + (bits >> Dropped & 1)) >> Dropped;
}

struct BF16 {
  static float decode(uint32_t code) { return floatOf(code << 16); }
  static uint32_t encode(float x) {
    return std::isnan(x) ? 0x7FFF : roundedOff<16>(bitsOf(x));
  }
};

/// A float with a smaller exponent than f32's. Magnitudes are cut to `Limit`
/// before they are encoded. Codes from `Special` up are infinite or NaN.
template <typename Code, int Mantissa, int Bias, int Limit, uint32_t Special>
struct SmallFloat {
  static constexpr int SignShift = 32 - 8 * sizeof(Code);
  static constexpr uint32_t Sign = 0x80000000U >> SignShift;
  static constexpr uint32_t Rebias = (127 - Bias) << 23;

  static float decode(uint32_t code) {
    uint32_t magnitude = code & (Sign - 1);
    uint32_t moved = magnitude << (23 - Mantissa);
    float subnormal = static_cast<float>(static_cast<int32_t>(magnitude)) *
                      twoTo(1 - Bias - Mantissa);
    uint32_t finite =
        magnitude < 1U << Mantissa ? bitsOf(subnormal) : moved + Rebias;
    uint32_t bits = magnitude >= Special ? moved | bitsOf(Infinity) : finite;
    return floatOf(bits | (code & Sign) << SignShift);
  }

  static uint32_t encode(float x) {
    // Adding this leaves a subnormal's rounded code in the sum's low bits.
    constexpr float Aligner = twoTo(24 - Bias - Mantissa);
    float size = std::fabs(x) < Limit ? std::fabs(x) : Limit;
    uint32_t subnormal = bitsOf(size + Aligner) - bitsOf(Aligner);
    uint32_t normal = roundedOff<23 - Mantissa>(bitsOf(size) - Rebias);
    uint32_t code = (size < twoTo(1 - Bias) ? subnormal : normal) |
                    (bitsOf(x) >> SignShift & Sign);
    return std::isnan(x) ? Sign - 1 : code;
  }
};

// As on a GPU, f16 overflows to infinity and the 8-bit types saturate.
using F16 = SmallFloat<uint16_t, 10, 15, 65536, 0x7C00>;
using E4M3 = SmallFloat<uint8_t, 3, 7, 448, 0x7F>;
using E5M2 = SmallFloat<uint8_t, 2, 15, 57344, 0x7C>;

/// The `T` of a row. Only integers have a wide form of their own.
template <Domain D, bool Wide>
using LaneOf = std::tuple_element_t<
    static_cast<size_t>(D),
    std::conditional_t<
        Wide, std::tuple<float, int64_t, uint64_t, uint64_t, uint8_t, uint16_t>,
        std::tuple<float, int32_t, uint32_t, uint32_t, uint8_t, uint16_t>>>;

namespace row {
#define VECTORISED(Id, name, function)
#define ELEMENTWISE(Id, name, domain, expression)                              \
  struct Id {                                                                  \
    template <typename T>                                                      \
    [[gnu::always_inline]] static auto lane(T a, T b, int32_t c) {             \
      return expression;                                                       \
    }                                                                          \
  };
#include "interpreter/simd/Elementwise.def"
} // namespace row

/// What a row writes. A condition takes a whole lane.
template <typename Row, typename T,
          typename Value = decltype(Row::lane(T(), T(), 0))>
using ResultOf =
    std::conditional_t<std::is_same_v<Value, bool>, int32_t, Value>;

} // namespace attile::interpreter::simd

#endif // ATTILE_INTERPRETER_SIMD_LANES_H
