// The inner loop of every matrix product.
//
// A block of up to 6 rows by 4 vectors of the result, as far as there are
// registers, stays in them. Each step along the depth loads one row of the
// panel, and broadcasts one word of `a` for each row of the block. Every
// element sums in order of depth, whichever block it falls in.

#include "interpreter/simd/Simd.h"

#include <array>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interpreter/simd/Products.cpp"
#include <hwy/foreach_target.h>

#include "interpreter/simd/Math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {
namespace {

constexpr int BlockRows = 6;
constexpr int BlockVectors = 4;
/// The sums that fit in registers beside a row of the panel.
constexpr int BlockSums = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;
constexpr bool MayHavePairs = HWY_TARGET == HWY_AVX3;
constexpr int StepsPerFetch = 8;

template <bool Pairs>
HWY_INLINE Vector multiplyAdd(Vector a, Vector b, Vector sum) {
#if HWY_TARGET == HWY_AVX3
  // Highway has no target with AVX-512 BF16, so its intrinsic cannot be
  // inlined.
  if constexpr (Pairs) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
  }
#endif
  return hn::MulAdd(a, b, sum);
}

template <bool Pairs, int Height, int Width>
void multiplyBlock(const Product &product, ptrdiff_t top, Depths depths) {
  Floats tag;
  const ptrdiff_t stride = product.stride;
  std::array<std::array<Vector, Width>, Height> sums;
#pragma GCC unroll 6
  for (int row = 0; row < Height; ++row)
#pragma GCC unroll 4
    for (ptrdiff_t v = 0; v < Width; ++v)
      sums[row][v] =
          product.add
              ? hn::LoadU(tag, product.out + (top + row) * stride + v * Lanes)
              : hn::Zero(tag);

  const ptrdiff_t aRowStride = product.aRowStride;
  const ptrdiff_t aDepthStride = product.aDepthStride;
  const ptrdiff_t bStride = product.bStride;
  const float *a = product.a + top * aRowStride + depths.first * aDepthStride;
  const float *b = product.b + depths.first * bStride;
  // Otherwise it fetches about as fast as memory can answer.
  constexpr int StreamedLines = (StepsPerFetch * Width * Lanes + 15) / 16;
  Errands &errands = *product.errands;
  int left = depths.stop - depths.first;
  do {
    int steps = errands.isEmpty() ? left : HWY_MIN(left, StepsPerFetch);
    errands.fetch(product.streams ? StreamedLines : (3 * Width + 1) / 2);
    left -= steps;
    do {
      std::array<Vector, Width> panel;
#pragma GCC unroll 4
      for (ptrdiff_t v = 0; v < Width; ++v)
        panel[v] = hn::LoadU(tag, b + v * Lanes);
#pragma GCC unroll 6
      for (int row = 0; row < Height; ++row) {
        Vector word = splat(a[row * aRowStride]);
#pragma GCC unroll 4
        for (int v = 0; v < Width; ++v)
          sums[row][v] = multiplyAdd<Pairs>(word, panel[v], sums[row][v]);
      }
      a += aDepthStride;
      b += bStride;
    } while (--steps != 0);
  } while (left != 0);

  const int last = product.columns - (Width - 1) * Lanes;
  float *out = product.out + top * stride;
#pragma GCC unroll 6
  for (int row = 0; row < Height; ++row, out += stride)
#pragma GCC unroll 4
    for (ptrdiff_t v = 0; v < Width; ++v) {
      if (v < Width - 1 || (HWY_TARGET != HWY_AVX3 && last == Lanes))
        hn::StoreU(sums[row][v], tag, out + v * Lanes);
      else
        hn::BlendedStore(sums[row][v], hn::FirstN(tag, last), tag,
                         out + v * Lanes);
    }
}

using Block = void (*)(const Product &, ptrdiff_t, Depths);

template <bool Pairs, int Height, int Width>
constexpr Block blockOf() {
  if constexpr (Height * Width <= BlockSums)
    return multiplyBlock<Pairs, Height, Width>;
  return nullptr;
}

template <bool Pairs, int... Shape>
constexpr auto blocksOf(std::integer_sequence<int, Shape...>) {
  return std::array{
      blockOf<Pairs, Shape % BlockRows + 1, Shape / BlockRows + 1>()...};
}

/// A thin block cannot hide the latency of its sums, so the last two share.
HWY_INLINE int nextHeight(int rowsLeft) {
  return rowsLeft <= BlockRows      ? rowsLeft
         : rowsLeft < 2 * BlockRows ? (rowsLeft + 1) / 2
                                    : BlockRows;
}

/// Finds where along its depth a block of `a` is not zero.
class ZeroSearch {
public:
  HWY_INLINE explicit ZeroSearch(const Product &product)
      : words(reinterpret_cast<const uint32_t *>(product.a)),
        rowStride(product.aRowStride), depthStride(product.aDepthStride),
        depth(product.depth),
        magnitudes(product.pairs ? 0x7FFF7FFF : 0x7FFFFFFF) {}

  HWY_INLINE bool isZero(ptrdiff_t row, ptrdiff_t step) const {
    return (words[row * rowStride + step * depthStride] & magnitudes) == 0;
  }

  /// At least one step is left in.
  HWY_INLINE Depths find(ptrdiff_t top, int height) const {
    Depths live{0, depth};
    while (live.stop > Steps && areZero(top, height, live.stop - Steps))
      live.stop -= Steps;
    while (live.stop - live.first > Steps && areZero(top, height, live.first))
      live.first += Steps;
    return live;
  }

private:
  static constexpr int Steps = 8;
  static_assert(BlockRows <= Steps);

  HWY_INLINE bool areZero(ptrdiff_t top, int height, ptrdiff_t first) const {
    const uint32_t *corner = words + top * rowStride + first * depthStride;
    return depthStride == 1 ? areZero(corner, rowStride, height, Steps)
                            : areZero(corner, depthStride, Steps, height);
  }

  HWY_INLINE bool areZero(const uint32_t *corner, ptrdiff_t stride, int runs,
                          size_t length) const {
    hn::CappedTag<uint32_t, Steps> tag;
    auto seen = hn::Zero(tag);
    for (size_t at = 0; at < Steps && at < length; at += hn::MaxLanes(tag)) {
      auto some = hn::Zero(tag);
      for (ptrdiff_t run = 0; run < runs; ++run)
        some = hn::Or(some, hn::LoadU(tag, corner + run * stride + at));
      seen =
          hn::Or(seen, hn::IfThenElseZero(hn::FirstN(tag, length - at), some));
    }
    return hn::AllTrue(
        tag, hn::Eq(hn::And(seen, hn::Set(tag, magnitudes)), hn::Zero(tag)));
  }

  const uint32_t *words;
  ptrdiff_t rowStride, depthStride;
  int depth;
  uint32_t magnitudes;
};

bool findNonzero(const Product &product, Depths *found) {
  ZeroSearch search(product);
  // A mask that cuts along a diagonal hides one of these corners.
  if ((product.aDepthStride != 1 && product.aRowStride != 1) ||
      !(search.isZero(0, product.depth - 1) ||
        search.isZero(product.rows - 1, 0)))
    return false;
  int64_t spared = 0;
  for (int top = 0, height = 0; top < product.rows; top += height) {
    height = nextHeight(product.rows - top);
    Depths live = *found++ = search.find(top, height);
    spared += int64_t{height} * (product.depth - (live.stop - live.first));
  }
  // What it costs to look through `b`.
  return spared > int64_t{4} * product.depth;
}

/// Zero times anything else is NaN, and so cannot be left out.
template <bool Pairs>
bool isFinite(const Product &product) {
  hn::RebindToUnsigned<Floats> tag;
  auto nothing = hn::Zero(tag);
  for (int at = 0; at < product.columns; at += Lanes)
#pragma GCC unroll 4
    for (ptrdiff_t row = 0; row < product.depth; ++row) {
      Vector word = hn::LoadU(Floats(), product.b + row * product.bStride + at);
      if constexpr (Pairs)
        word = hn::Add(
            word,
            hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::BitCast(tag, word))));
      nothing = hn::Or(nothing, hn::BitCast(tag, hn::Sub(word, word)));
    }
  return hn::AllTrue(tag, hn::Eq(nothing, hn::Zero(tag)));
}

void multiply(const Product &product) {
  constexpr auto Shapes =
      std::make_integer_sequence<int, BlockRows * BlockVectors>();
  static constexpr std::array Blocks{blocksOf<false>(Shapes),
                                     blocksOf<MayHavePairs>(Shapes)};
  const auto &blocks = Blocks[product.pairs ? 1 : 0];
  int vectors = (product.columns + Lanes - 1) / Lanes;
  const Block *ofHeight = &blocks[(vectors - 1) * BlockRows];
  const Depths *nonzero = product.nonzero;
  // NOLINTBEGIN(misc-redundant-expression): not on a target that has pairs.
  if (nonzero && !(product.pairs ? isFinite<MayHavePairs>(product)
                                 : isFinite<false>(product)))
    nonzero = nullptr;
  // NOLINTEND(misc-redundant-expression)
  for (int top = 0, height = 0; top < product.rows; top += height) {
    height = nextHeight(product.rows - top);
    ofHeight[height - 1](product, top,
                         nonzero ? *nonzero++ : Depths{0, product.depth});
  }
}

ProductUnit productUnit(int rows) {
  int vectors = HWY_MIN(BlockVectors, BlockSums / HWY_MIN(rows, BlockRows));
  ProductUnit unit{Lanes, vectors * Lanes, false};
#if HWY_TARGET == HWY_AVX3
  unit.pairs = __builtin_cpu_supports("avx512bf16");
#endif
  return unit;
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(multiply);
HWY_EXPORT(findNonzero);
HWY_EXPORT(productUnit);

void multiply(const Product &product) {
  HWY_DYNAMIC_DISPATCH(multiply)(product);
}

ProductUnit productUnit(int rows) {
  return HWY_DYNAMIC_DISPATCH(productUnit)(rows);
}

bool findNonzero(const Product &product, Depths *found) {
  return HWY_DYNAMIC_DISPATCH(findNonzero)(product, found);
}

} // namespace attile::interpreter::simd
#endif
