// Builds a loop from each row of Elementwise.def, for each target.

#include "interpreter/simd/Lanes.h"
#include "interpreter/simd/Simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interpreter/simd/Strips.cpp"
#include <hwy/foreach_target.h>

#include "interpreter/simd/Math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {
namespace {

/// The `T` of a row. Only integers have a wide form of their own.
template <Domain D, bool Wide>
using LaneOf = std::tuple_element_t<
    static_cast<size_t>(D),
    std::conditional_t<
        Wide, std::tuple<float, int64_t, uint64_t, uint64_t, uint8_t, uint16_t>,
        std::tuple<float, int32_t, uint32_t, uint32_t, uint8_t, uint16_t>>>;

#define VECTORISED(Id, name, function)                                         \
  struct Id {                                                                  \
    static HWY_INLINE Vector vector(Vector x) { return function(x); }          \
  };
#define ELEMENTWISE(Id, name, domain, expression)                              \
  struct Id {                                                                  \
    template <typename T>                                                      \
    static HWY_INLINE auto lane(T a, T b, int32_t c) {                         \
      return expression;                                                       \
    }                                                                          \
  };
#include "interpreter/simd/Elementwise.def"

template <typename Row, typename T>
void mapLanes(void *out, const void *a, const void *b, const void *c,
              size_t count) {
  using Value = decltype(Row::lane(T(), T(), 0));
  using Lane = std::conditional_t<std::is_same_v<Value, bool>, int32_t, Value>;
#pragma omp simd
  for (size_t i = 0; i < count; ++i)
    static_cast<Lane *>(out)[i] =
        Row::lane(static_cast<const T *>(a)[i], static_cast<const T *>(b)[i],
                  static_cast<const int32_t *>(c)[i]);
}

/// Calls `Step` on whole vectors. The last few elements go through a copy, so
/// that nothing outside the arrays is touched.
template <typename Out, typename In, void (*Step)(Out *, const In *)>
void mapVectors(void *out, const void *a, const void *, const void *,
                size_t count) {
  auto *to = static_cast<Out *>(out);
  const auto *from = static_cast<const In *>(a);
#pragma GCC unroll 2
  for (; count >= Lanes; count -= Lanes, to += Lanes, from += Lanes)
    Step(to, from);
  if (count == 0)
    return;
  std::array<In, Lanes> given{};
  std::array<Out, Lanes> made;
  std::copy_n(from, count, given.data());
  Step(made.data(), given.data());
  std::copy_n(made.data(), count, to);
}

template <typename Row>
HWY_INLINE void applyToVector(float *to, const float *from) {
  hn::StoreU(Row::vector(hn::LoadU(Floats(), from)), Floats(), to);
}

template <typename Row, typename T>
constexpr Strip stripOf() {
  if constexpr (requires { &Row::vector; })
    return mapVectors<float, float, applyToVector<Row>>;
  else
    return mapLanes<Row, T>;
}

// The compiler would build the next three from chains of shuffles.
using Words = hn::RebindToUnsigned<Floats>;

template <typename T>
HWY_INLINE hn::Vec<Words> loadAsWords(const T *from) {
  return hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<T, Floats>(), from));
}

HWY_INLINE void widenBools(uint32_t *to, const uint8_t *from) {
  hn::StoreU(hn::Min(loadAsWords(from), hn::Set(Words(), 1)), Words(), to);
}

HWY_INLINE void widenBrains(uint32_t *to, const uint16_t *from) {
  hn::StoreU(hn::ShiftLeft<16>(loadAsWords(from)), Words(), to);
}

template <>
constexpr Strip stripOf<WidenBool, uint8_t>() {
  return mapVectors<uint32_t, uint8_t, widenBools>;
}

template <>
constexpr Strip stripOf<WidenBF16, uint16_t>() {
  return mapVectors<uint32_t, uint16_t, widenBrains>;
}

#if HWY_TARGET != HWY_SCALAR
void highWords(void *out, const void *a, const void *b, const void *,
               size_t count) {
  auto odd = [](auto words) HWY_ATTR {
    hn::Repartition<uint64_t, Words> pairs;
    return hn::BitCast(Words(), hn::ShiftRight<32>(hn::BitCast(pairs, words)));
  };
  auto *to = static_cast<uint32_t *>(out);
  const auto *x = static_cast<const uint32_t *>(a);
  const auto *y = static_cast<const uint32_t *>(b);
  for (; count >= Lanes; count -= Lanes, to += Lanes, x += Lanes, y += Lanes) {
    auto u = hn::LoadU(Words(), x), v = hn::LoadU(Words(), y);
    hn::StoreU(hn::OddEven(hn::BitCast(Words(), hn::MulEven(odd(u), odd(v))),
                           odd(hn::MulEven(u, v))),
               Words(), to);
  }
  mapLanes<MulHighU, uint32_t>(to, x, y, x, count);
}

template <>
constexpr Strip stripOf<MulHighU, uint32_t>() {
  return highWords;
}
#endif

// Elsewhere Highway's own conversions truncate, and lose infinities.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using Halves = hn::Rebind<hwy::float16_t, Floats>;

HWY_INLINE void widenHalves(float *to, const hwy::float16_t *from) {
  hn::StoreU(hn::PromoteTo(Floats(), hn::LoadU(Halves(), from)), Floats(), to);
}

HWY_INLINE void narrowHalves(hwy::float16_t *to, const float *from) {
  hn::StoreU(hn::DemoteTo(Halves(), hn::LoadU(Floats(), from)), Halves(), to);
}

template <>
constexpr Strip stripOf<WidenF16, uint16_t>() {
  return mapVectors<float, hwy::float16_t, widenHalves>;
}

template <>
constexpr Strip stripOf<NarrowF16, float>() {
  return mapVectors<hwy::float16_t, float, narrowHalves>;
}
#endif

#if HWY_TARGET == HWY_AVX3
/// Uses AVX-512 BF16, except on subnormals, which that would flush.
HWY_INLINE void narrowBrains(uint16_t *to, const float *from) {
  Vector x = hn::LoadU(Floats(), from);
  if (HWY_UNLIKELY(_mm512_fpclass_ps_mask(x.raw, 0x20) != 0))
    return mapLanes<NarrowBF16, float>(to, from, from, from, Lanes);
  __m256i narrowed;
  asm("vcvtneps2bf16 %1, %0" : "=v"(narrowed) : "v"(x.raw));
  std::memcpy(to, &narrowed, sizeof narrowed);
}
#endif

auto makeTable() {
  std::array table{
#define ELEMENTWISE(Id, name, domain, expression)                              \
  stripOf<Id, LaneOf<Domain::domain, false>>(),                                \
      stripOf<Id, LaneOf<Domain::domain, true>>(),
#include "interpreter/simd/Elementwise.def"
  };
#if HWY_TARGET == HWY_AVX3
  if (__builtin_cpu_supports("avx512bf16"))
    table[stripIndex(Op::NarrowBF16)] =
        mapVectors<uint16_t, float, narrowBrains>;
#endif
  return table;
}

const Strip *table() {
  static const auto strips = makeTable();
  return strips.data();
}

/// A panel's rows are too short to pay for a call each.
template <typename Row>
HWY_FLATTEN void widenRowsBy(Rows to, Rows from, int rows, int columns) {
  constexpr Strip Widen = stripOf<Row, uint16_t>();
  for (int row = 0; row < rows; ++row)
    Widen(to[row], from[row], from[row], from[row], columns);
}

void widenRows(DType dtype, Rows to, Rows from, int rows, int columns) {
  if (dtype == DType::F16)
    return widenRowsBy<WidenF16>(to, from, rows, columns);
  if (dtype == DType::BF16)
    return widenRowsBy<WidenBF16>(to, from, rows, columns);
  for (int row = 0; row < rows; ++row)
    widen(dtype, to[row], from[row], columns);
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(table);
HWY_EXPORT(widenRows);

const Strip *strips() { return HWY_DYNAMIC_DISPATCH(table)(); }

void widen(DType dtype, void *lanes, const void *elements, size_t count) {
  if (std::optional<Conversions> conversions = conversionsOf(dtype))
    strip(conversions->widen)(lanes, elements, elements, elements, count);
  else
    std::memcpy(lanes, elements, count * sizeOf(dtype));
}

void widenRows(DType dtype, Rows to, Rows from, int rows, int columns) {
  HWY_DYNAMIC_DISPATCH(widenRows)(dtype, to, from, rows, columns);
}

void narrow(DType dtype, void *elements, const void *lanes, size_t count) {
  if (std::optional<Conversions> conversions = conversionsOf(dtype))
    strip(conversions->narrow)(elements, lanes, lanes, lanes, count);
  else
    std::memcpy(elements, lanes, count * sizeOf(dtype));
}

} // namespace attile::interpreter::simd
#endif
