// The inner loop of every matrix product.
//
// A block of up to 6 rows by 4 vectors of the result stays in registers. Each
// step along the depth loads one row of the packed panel, and broadcasts one
// word of `a` for each row of the block. Every element sums in order of depth,
// whichever block it falls in.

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
constexpr int BlockVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr bool MayHavePairs = HWY_TARGET == HWY_AVX3;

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
void multiplyBlock(const Product &product, ptrdiff_t top) {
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

  const float *a = product.a + top * product.aRowStride;
  const float *b = product.b;
  const ptrdiff_t aRowStride = product.aRowStride;
  const ptrdiff_t aDepthStride = product.aDepthStride;
  int left = product.depth;
  do {
    std::array<Vector, Width> panel;
#pragma GCC unroll 4
    for (ptrdiff_t v = 0; v < Width; ++v)
      panel[v] = hn::Load(tag, b + v * Lanes);
#pragma GCC unroll 6
    for (int row = 0; row < Height; ++row) {
      Vector word = splat(a[row * aRowStride]);
#pragma GCC unroll 4
      for (int v = 0; v < Width; ++v)
        sums[row][v] = multiplyAdd<Pairs>(word, panel[v], sums[row][v]);
    }
    a += aDepthStride;
    b += ptrdiff_t{Width} * Lanes;
  } while (--left != 0);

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

template <bool Pairs, int... Shape>
constexpr auto blocksOf(std::integer_sequence<int, Shape...>) {
  return std::array{
      multiplyBlock<Pairs, Shape % BlockRows + 1, Shape / BlockRows + 1>...};
}

void multiply(Product &product) {
  constexpr auto Shapes =
      std::make_integer_sequence<int, BlockRows * BlockVectors>();
  static constexpr std::array Blocks{blocksOf<false>(Shapes),
                                     blocksOf<MayHavePairs>(Shapes)};
  const auto &blocks = Blocks[product.pairs ? 1 : 0];
  int vectors = (product.columns + Lanes - 1) / Lanes;
  int blockCount = (product.rows + BlockRows - 1) / BlockRows;
  std::array shares{
      product.upcoming[0].rows / (blockCount * product.panelsLeft) + 1,
      product.upcoming[1].rows / blockCount + 1};
  for (int top = 0; top < product.rows;) {
    for (size_t i = 0; i < shares.size(); ++i)
      product.upcoming[i].prefetch(shares[i]);
    // A thin block cannot hide the latency of its sums, so the last two share.
    int left = product.rows - top;
    int height = left <= BlockRows      ? left
                 : left < 2 * BlockRows ? (left + 1) / 2
                                        : BlockRows;
    blocks[(vectors - 1) * BlockRows + height - 1](product, top);
    top += height;
  }
}

ProductUnit productUnit() {
  ProductUnit unit{Lanes, BlockVectors * Lanes, false};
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
HWY_EXPORT(productUnit);

void multiply(Product &product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

ProductUnit productUnit() { return HWY_DYNAMIC_DISPATCH(productUnit)(); }

} // namespace attile::interpreter::simd
#endif
