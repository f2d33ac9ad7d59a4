// Builds a loop from each row of Elementwise.def, for each target.

#include "interpreter/simd/Lanes.h"
#include "interpreter/simd/Simd.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interpreter/simd/Strips.cpp"
#include <hwy/foreach_target.h>

#include "interpreter/simd/Math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {
namespace {

using namespace row;
using Words = hn::RebindToUnsigned<Floats>;

//===----------------------------------------------------------------------===//
// One group
//===----------------------------------------------------------------------===//

/// Applies a row to one group. The compiler vectorises it, but would change
/// the width of elements through chains of shuffles, so Highway does that.
template <typename Row, typename T>
struct Map {
  using In = T;
  using Out = ResultOf<Row, T>;
  static constexpr bool Widens = sizeof(In) < 4 && sizeof(Out) == 4;
  static constexpr bool Narrows = sizeof(In) == 4 && sizeof(Out) < 4;

  static HWY_INLINE void group(Out *out, const In *a, const In *b,
                               const int32_t *c) {
    if constexpr (Widens) {
      std::array<uint32_t, Group> words;
      for (int at = 0; at < Group; at += Lanes)
        hn::StoreU(
            hn::PromoteTo(Words(), hn::LoadU(hn::Rebind<In, Floats>(), a + at)),
            Words(), &words[at]);
#pragma omp simd simdlen(Group)
      for (int i = 0; i < Group; ++i)
        out[i] = Row::lane(words[i], words[i], 0);
    } else if constexpr (Narrows) {
      std::array<uint32_t, Group> words;
#pragma omp simd simdlen(Group)
      for (int i = 0; i < Group; ++i)
        words[i] = Row::lane(a[i], a[i], 0);
      hn::Rebind<Out, Floats> tag;
      for (int at = 0; at < Group; at += Lanes)
        hn::StoreU(hn::TruncateTo(tag, hn::LoadU(Words(), &words[at])), tag,
                   out + at);
    } else {
#pragma omp simd simdlen(Group)
      for (int i = 0; i < Group; ++i)
        out[i] = Row::lane(a[i], b[i], c[i]);
    }
  }
};

/// The same for a function that takes whole vectors.
template <typename To, typename From,
          void (*Apply)(To *, const From *, const From *)>
struct MapVectors {
  using In = From;
  using Out = To;

  static HWY_INLINE void group(Out *out, const In *a, const In *b,
                               const int32_t *) {
#pragma GCC unroll 4
    for (int at = 0; at < Group; at += Lanes)
      Apply(out + at, a + at, b + at);
  }
};

#define ELEMENTWISE(Id, name, domain, expression)
#define VECTORISED(Id, name, function)                                         \
  struct Id {                                                                  \
    static HWY_INLINE void apply(float *to, const float *a, const float *) {   \
      hn::StoreU(function(hn::LoadU(Floats(), a)), Floats(), to);              \
    }                                                                          \
  };                                                                           \
  template <>                                                                  \
  struct Map<Id, float> : MapVectors<float, float, Id::apply> {};
#include "interpreter/simd/Elementwise.def"

/// Left to itself, the compiler would narrow these and then widen them again.
template <uint32_t Mask>
HWY_INLINE void lowBytes(uint8_t *to, const uint32_t *from, const uint32_t *) {
  hn::Rebind<uint8_t, Floats> tag;
  hn::StoreU(hn::TruncateTo(tag, hn::And(hn::LoadU(Words(), from),
                                         hn::Set(Words(), Mask))),
             tag, to);
}

template <>
struct Map<NarrowBool, uint32_t> : MapVectors<uint8_t, uint32_t, lowBytes<1>> {
};
template <>
struct Map<NarrowI8, uint32_t> : MapVectors<uint8_t, uint32_t, lowBytes<0xFF>> {
};

#if HWY_TARGET != HWY_SCALAR
HWY_INLINE void highWords(uint32_t *to, const uint32_t *a, const uint32_t *b) {
  auto odd = [](auto words) HWY_ATTR {
    hn::Repartition<uint64_t, Words> pairs;
    return hn::BitCast(Words(), hn::ShiftRight<32>(hn::BitCast(pairs, words)));
  };
  auto u = hn::LoadU(Words(), a), v = hn::LoadU(Words(), b);
  hn::StoreU(hn::OddEven(hn::BitCast(Words(), hn::MulEven(odd(u), odd(v))),
                         odd(hn::MulEven(u, v))),
             Words(), to);
}

template <>
struct Map<MulHighU, uint32_t> : MapVectors<uint32_t, uint32_t, highWords> {};
#endif

// Elsewhere Highway's own conversions truncate, and lose infinities.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
using Half = hwy::float16_t;
using Halves = hn::Rebind<Half, Floats>;

HWY_INLINE void widenHalves(float *to, const Half *from, const Half *) {
  hn::StoreU(hn::PromoteTo(Floats(), hn::LoadU(Halves(), from)), Floats(), to);
}

HWY_INLINE void narrowHalves(Half *to, const float *from, const float *) {
  hn::StoreU(hn::DemoteTo(Halves(), hn::LoadU(Floats(), from)), Halves(), to);
}

template <>
struct Map<WidenF16, uint16_t> : MapVectors<float, Half, widenHalves> {};
template <>
struct Map<NarrowF16, float> : MapVectors<Half, float, narrowHalves> {};
#endif

#if HWY_TARGET == HWY_AVX3
/// Uses AVX-512 BF16, except on subnormals, which that would flush.
HWY_INLINE void narrowBrains(uint16_t *to, const float *from, const float *) {
  Vector x = hn::LoadU(Floats(), from);
  if (HWY_UNLIKELY(_mm512_fpclass_ps_mask(x.raw, 0x20) != 0))
    return Map<NarrowBF16, float>::group(to, from, from, nullptr);
  __m256i narrowed;
  asm("vcvtneps2bf16 %1, %0" : "=v"(narrowed) : "v"(x.raw));
  std::memcpy(to, &narrowed, sizeof narrowed);
}
#endif

//===----------------------------------------------------------------------===//
// Loops over groups
//===----------------------------------------------------------------------===//

template <typename M>
void mapStrip(const Slot &out, const Slot &a, const Slot &b, const Slot &c,
              int rows, int groups) {
  using In = const typename M::In;
  auto *result = reinterpret_cast<typename M::Out *>(out.data);
  auto *first = reinterpret_cast<In *>(a.data);
  auto *second = reinterpret_cast<In *>(b.data);
  auto *third = reinterpret_cast<const int32_t *>(c.data);
  const ptrdiff_t across = out.across, aAcross = a.across, bAcross = b.across,
                  cAcross = c.across;
  for (int row = 0; row < rows; ++row, result += out.down, first += a.down,
           second += b.down, third += c.down)
    for (ptrdiff_t i = 0; i < groups; ++i)
      M::group(result + i * across, first + i * aAcross, second + i * bAcross,
               third + i * cAcross);
}

/// A row's last group overlaps the one before it, or else goes through a copy.
template <typename M>
void convertRows(Rows to, Rows from, int rows, int columns) {
  for (int row = 0; row < rows; ++row) {
    auto *out = reinterpret_cast<typename M::Out *>(to[row]);
    const auto *in = reinterpret_cast<const typename M::In *>(from[row]);
    if (HWY_UNLIKELY(columns < Group)) {
      std::array<typename M::In, Group> given{};
      std::array<typename M::Out, Group> made;
      std::copy_n(in, columns, given.data());
      M::group(made.data(), given.data(), given.data(), nullptr);
      std::copy_n(made.data(), columns, out);
      continue;
    }
    int last = columns - Group;
    for (int at = 0; at < last; at += Group)
      M::group(out + at, in + at, in + at, nullptr);
    M::group(out + last, in + last, in + last, nullptr);
  }
}

using Converter = void (*)(Rows to, Rows from, int rows, int columns);

struct Loops {
  static constexpr size_t Ops = std::size({
#define ELEMENTWISE(Id, name, domain, expression) Op::Id,
#include "interpreter/simd/Elementwise.def"
  });

  template <Op Which, typename Narrow, typename Wide = Narrow>
  void set() {
    strips[stripIndex(Which)] = mapStrip<Narrow>;
    strips[stripIndex(Which, true)] = mapStrip<Wide>;
    if constexpr (Which >= Op::WidenBool && Which <= Op::NarrowBF16)
      converters[static_cast<size_t>(Which)] = convertRows<Narrow>;
  }

  Loops() {
#define ELEMENTWISE(Id, name, domain, expression)                              \
  set<Op::Id, Map<Id, LaneOf<Domain::domain, false>>,                          \
      Map<Id, LaneOf<Domain::domain, true>>>();
#include "interpreter/simd/Elementwise.def"
#if HWY_TARGET == HWY_AVX3
    if (__builtin_cpu_supports("avx512bf16"))
      set<Op::NarrowBF16, MapVectors<uint16_t, float, narrowBrains>>();
#endif
  }

  std::array<Strip, 2 * Ops> strips{};
  std::array<Converter, Ops> converters{};
};

const Loops &loops() {
  static const Loops all;
  return all;
}

const Strip *table() { return loops().strips.data(); }

void convert(Op op, Rows to, Rows from, int rows, int columns) {
  loops().converters[static_cast<size_t>(op)](to, from, rows, columns);
}

void addFloats(float *sums, const float *terms, int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i)
    sums[i] += terms[i];
}

void scaleFloats(float *values, float factor, int count) {
#pragma omp simd
  for (int i = 0; i < count; ++i)
    values[i] *= factor;
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(table);
HWY_EXPORT(convert);
HWY_EXPORT(addFloats);
HWY_EXPORT(scaleFloats);

const Strip *strips() { return HWY_DYNAMIC_DISPATCH(table)(); }

static void convert(DType dtype, Op Conversions::*way, Rows to, Rows from,
                    int rows, int columns) {
  if (std::optional<Conversions> conversions = conversionsOf(dtype))
    HWY_DYNAMIC_DISPATCH(convert)((*conversions).*way, to, from, rows, columns);
  else
    copyRows(to, from, rows, static_cast<size_t>(columns) * sizeOf(dtype));
}

void widen(DType dtype, Rows lanes, Rows elements, int rows, int columns) {
  convert(dtype, &Conversions::widen, lanes, elements, rows, columns);
}

void narrow(DType dtype, Rows elements, Rows lanes, int rows, int columns) {
  convert(dtype, &Conversions::narrow, elements, lanes, rows, columns);
}

void addFloats(float *sums, const float *terms, int count) {
  HWY_DYNAMIC_DISPATCH(addFloats)(sums, terms, count);
}

void scaleFloats(float *values, float factor, int count) {
  HWY_DYNAMIC_DISPATCH(scaleFloats)(values, factor, count);
}

} // namespace attile::interpreter::simd
#endif
