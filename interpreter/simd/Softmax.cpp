// The softmax step, on as many rows at a time as a vector has lanes: the work
// that each row does once is then one vector operation for all of them.

#include "interpreter/simd/Lanes.h"
#include "interpreter/simd/Simd.h"

#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interpreter/simd/Softmax.cpp"
#include <hwy/foreach_target.h>

#include "interpreter/simd/Math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {
namespace {

static_assert(Lanes <= SoftmaxBand);

HWY_INLINE Vector total(Vector a, Vector b) { return hn::Add(a, b); }

/// Lane `i` of the result combines all the lanes of `rows[i]`.
template <Vector (*Combine)(Vector, Vector)>
HWY_INLINE Vector foldRows(std::array<Vector, Lanes> &rows) {
#pragma GCC unroll 4
  for (size_t left = Lanes; left > 1; left /= 2)
#pragma GCC unroll 8
    for (size_t i = 0; i < left / 2; ++i) {
      auto [even, odd] = deal(rows[2 * i], rows[2 * i + 1]);
      rows[i] = Combine(even, odd);
    }
  return rows[0];
}

/// One row of scores. From `columns` on they are -inf.
struct ScaledRow {
  const float *scores;
  int columns;
  Vector scale;

  HWY_INLINE Vector whole(int at) const {
    return hn::Mul(hn::LoadU(Floats(), scores + at), scale);
  }

  HWY_INLINE Vector last(int at) const {
    return hn::IfThenElse(hn::FirstN(Floats(), columns - at), whole(at),
                          splat(-Infinity));
  }

  /// Leaves out the vectors that a mask has hidden at the end.
  HWY_INLINE void trim() {
    while (
        columns >= Lanes &&
        hn::AllTrue(Floats(), hn::Eq(whole(columns - Lanes), splat(-Infinity))))
      columns -= Lanes;
  }

  /// Passes over NaN, as a GPU's maximum does.
  HWY_INLINE Vector top() const {
    Vector even = splat(-Infinity), odd = even;
    int at = 0;
    for (; at + 2 * Lanes <= columns; at += 2 * Lanes) {
      even = maximum(whole(at), even);
      odd = maximum(whole(at + Lanes), odd);
    }
    for (; at < columns; at += Lanes)
      even = maximum(last(at), even);
    return maximum(even, odd);
  }

  /// Writes `exp(x - shift)` for `width` columns, and returns partial sums.
  HWY_INLINE Vector weigh(Vector shift, float *weights, int width) const {
    Vector sum = hn::Zero(Floats());
    auto write = [&](Vector x, int at) HWY_ATTR {
      Vector weight = boundedExponential<false>(hn::Sub(x, shift));
      hn::StoreU(weight, Floats(), weights + at);
      sum = hn::Add(sum, weight);
    };
    int at = 0;
    for (; at + 4 * Lanes <= columns; at += 4 * Lanes) {
      std::array x{whole(at), whole(at + Lanes), whole(at + 2 * Lanes),
                   whole(at + 3 * Lanes)};
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i)
        write(x[i], at + i * Lanes);
    }
    for (; at < columns; at += Lanes)
      write(last(at), at);
    for (; at < width; at += Lanes)
      hn::StoreU(hn::Zero(Floats()), Floats(), weights + at);
    return sum;
  }
};

void stepBand(const SoftmaxStep &step, ptrdiff_t top, int rows) {
  Floats tag;
  const ptrdiff_t columns = step.columns;
  const float *scores = step.scores + top * columns;
  const Vector scale = splat(step.scale);
  std::array<Vector, Lanes> partial;
  std::array<int, Lanes> live;
  partial.fill(hn::Zero(tag));
  for (int row = 0; row < rows; ++row) {
    ScaledRow one{scores + row * columns, step.columns, scale};
    one.trim();
    live[row] = one.columns;
    partial[row] = one.top();
  }
  Vector largest = foldRows<maximum>(partial);

  Vector shift = hn::LoadU(tag, step.shift + top);
  auto moves = hn::Gt(hn::Sub(largest, shift), splat(step.margin));
  Vector moved = hn::IfThenElse(moves, largest, shift);
  Vector fade = hn::IfThenElse(hn::Eq(moved, shift), splat(1),
                               exponential(hn::Sub(shift, moved)));
  hn::StoreU(moved, tag, step.newShift + top);
  hn::StoreU(fade, tag, step.fade + top);

  // A row that has seen nothing holds only -inf, and -inf - -inf is NaN.
  std::array<float, Lanes> bases;
  hn::StoreU(hn::IfThenZeroElse(hn::Eq(moved, splat(-Infinity)), moved), tag,
             bases.data());
  std::byte *out = step.weights + top * columns * sizeOf(step.weightType);
  bool narrows = step.weightType != DType::F32;
  float *weights = narrows ? step.scratch : reinterpret_cast<float *>(out);
  for (int row = 0; row < rows; ++row)
    partial[row] = ScaledRow{scores + row * columns, live[row], scale}.weigh(
        splat(bases[row]), weights + row * columns, step.columns);
  hn::StoreU(hn::MulAdd(hn::LoadU(tag, step.sum + top), fade,
                        foldRows<total>(partial)),
             tag, step.newSum + top);
  if (narrows)
    narrow(step.weightType, out, weights, rows * columns);
}

void softmaxStep(const SoftmaxStep &step) {
  for (int top = 0; top < step.rows; top += Lanes)
    stepBand(step, top, HWY_MIN(Lanes, step.rows - top));
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(softmaxStep);

void softmaxStep(const SoftmaxStep &step) {
  HWY_DYNAMIC_DISPATCH(softmaxStep)(step);
}

} // namespace attile::interpreter::simd
#endif
