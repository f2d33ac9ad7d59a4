// The softmax step, on as many rows at a time as a vector has lanes: the work
// that each row does once is then one vector operation for all of them.

#include "interpreter/simd/Lanes.h"
#include "interpreter/simd/Simd.h"

#include <algorithm>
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
HWY_INLINE Vector foldRows(std::array<Vector, Lanes> rows) {
#pragma GCC unroll 4
  for (size_t left = Lanes; left > 1; left /= 2)
#pragma GCC unroll 8
    for (size_t i = 0; i < left / 2; ++i) {
      auto [even, odd] = deal(rows[2 * i], rows[2 * i + 1]);
      rows[i] = Combine(even, odd);
    }
  return rows[0];
}

/// A few rows of scores, which go through each stage together: one row alone
/// would wait for its own results.
template <int Height>
class ScaledRows {
public:
  using Vectors = std::array<Vector, Height>;

  HWY_INLINE ScaledRows(const SoftmaxStep &step, ptrdiff_t top)
      : scores(step.scores + top * step.columns), columns(step.columns),
        scale(splat(step.scale)) {}

  /// Each lane's largest. It passes over NaN, as a GPU's maximum does.
  HWY_INLINE void findTops(Vector *out) const {
    Vectors tops;
    tops.fill(splat(-Infinity));
    forEachVector(
        [&](const Vectors &x, ptrdiff_t) HWY_ATTR {
#pragma GCC unroll 4
          for (int row = 0; row < Height; ++row)
            tops[row] = maximum(x[row], tops[row]);
        },
        [](ptrdiff_t) {});
    std::ranges::copy(tops, out);
  }

  /// Writes `exp(x - shift)`, and each lane's sum. Returns the largest power.
  HWY_INLINE Vector weigh(const float *shifts, float *weights,
                          Vector *out) const {
    Vectors sums;
    sums.fill(hn::Zero(Floats()));
    Vector largest = splat(-Infinity);
    auto write = [&](const Vectors &x, ptrdiff_t at) HWY_ATTR {
#pragma GCC unroll 4
      for (int row = 0; row < Height; ++row) {
        Vector power = hn::Sub(x[row], splat(shifts[row]));
        largest = maximum(power, largest);
        Vector weight = boundedExponential<false>(power);
        hn::StoreU(weight, Floats(), weights + row * columns + at);
        sums[row] = hn::Add(sums[row], weight);
      }
    };
    forEachVector(write, [&](ptrdiff_t at) HWY_ATTR {
#pragma GCC unroll 4
      for (int row = 0; row < Height; ++row)
        hn::StoreU(hn::Zero(Floats()), Floats(), weights + row * columns + at);
    });
    std::ranges::copy(sums, out);
    return largest;
  }

private:
  HWY_INLINE Vectors load(ptrdiff_t at) const {
    Vectors x;
#pragma GCC unroll 4
    for (int row = 0; row < Height; ++row)
      x[row] = hn::Mul(hn::LoadU(Floats(), scores + row * columns + at), scale);
    return x;
  }

  static HWY_INLINE bool isHidden(const Vectors &x) {
    auto hidden = hn::Eq(x[0], splat(-Infinity));
#pragma GCC unroll 4
    for (int row = 1; row < Height; ++row)
      hidden = hn::And(hidden, hn::Eq(x[row], splat(-Infinity)));
    return hn::AllTrue(Floats(), hidden);
  }

  /// Goes from right to left, so that a store of the rows' last lanes may spill
  /// into the next row. The end that a mask has hidden goes to `skip`.
  template <typename Visit, typename Skip>
  HWY_INLINE void forEachVector(Visit visit, Skip skip) const {
    ptrdiff_t at = (columns - 1) / Lanes * Lanes;
    Vectors x = load(at);
#pragma GCC unroll 4
    for (Vector &last : x)
      last = hn::IfThenElse(hn::FirstN(Floats(), columns - at), last,
                            splat(-Infinity));
    for (; isHidden(x); x = load(at)) {
      skip(at);
      at -= Lanes;
      if (at < 0)
        return;
    }
    for (;; x = load(at)) {
      visit(x, at);
      at -= Lanes;
      if (at < 0)
        return;
    }
  }

  const float *scores;
  ptrdiff_t columns;
  Vector scale;
};

/// As many rows as a vector has lanes, or fewer.
class Band {
public:
  HWY_INLINE Band(const SoftmaxStep &step, ptrdiff_t top, int rows)
      : step(step), top(top), rows(rows),
        out(step.weights + top * step.columns * sizeOf(step.weightType)),
        weights(step.weightType == DType::F32 ? reinterpret_cast<float *>(out)
                                              : step.scratch) {
    for (int row = rows; row < Lanes; ++row)
      partial[row] = hn::Zero(Floats());
  }

  /// Returns whether any shift moved.
  HWY_INLINE bool run() {
    Floats tag;
    auto isRow = hn::FirstN(tag, rows);
    Vector shift = hn::LoadU(tag, step.shift + top),
           margin = splat(step.margin);
    Vector moved = shift, fade = splat(1);
    // Shifts seldom move, so the maximum is found only if the weights show that
    // one must.
    if (!hn::AllFalse(tag, hn::And(isRow, hn::Eq(shift, splat(-Infinity)))) ||
        !hn::AllFalse(tag, hn::Gt(weigh(step.shift + top), margin))) {
      Vector largest = findTops();
      moved = hn::IfThenElse(hn::Gt(hn::Sub(largest, shift), margin), largest,
                             shift);
      fade = hn::IfThenElse(hn::Eq(moved, shift), fade,
                            exponential(hn::Sub(shift, moved)));
      // A row that has seen nothing holds only -inf, and -inf - -inf is NaN.
      std::array<float, Lanes> bases;
      hn::StoreU(hn::IfThenZeroElse(hn::Eq(moved, splat(-Infinity)), moved),
                 tag, bases.data());
      weigh(bases.data());
    }
    hn::StoreU(moved, tag, step.newShift + top);
    hn::StoreU(fade, tag, step.fade + top);
    hn::StoreU(hn::MulAdd(hn::LoadU(tag, step.sum + top), fade,
                          foldRows<total>(partial)),
               tag, step.newSum + top);
    if (step.weightType != DType::F32)
      narrow(step.weightType, {out}, {reinterpret_cast<std::byte *>(weights)},
             1, rows * step.columns);
    return !hn::AllFalse(tag, hn::AndNot(hn::Eq(fade, splat(1)), isRow));
  }

private:
  static constexpr int Together = 4;

  HWY_INLINE Vector findTops() {
    int row = 0;
    for (; row + Together <= rows; row += Together)
      ScaledRows<Together>(step, top + row).findTops(&partial[row]);
    for (; row < rows; ++row)
      ScaledRows<1>(step, top + row).findTops(&partial[row]);
    return foldRows<maximum>(partial);
  }

  HWY_NOINLINE Vector weigh(const float *shifts) {
    Vector largest = splat(-Infinity);
    ptrdiff_t row = 0;
    auto next = [&]<int Height>(ScaledRows<Height> some) HWY_ATTR {
      largest = maximum(largest,
                        some.weigh(shifts + row, weights + row * step.columns,
                                   &partial[row]));
      row += Height;
    };
    while (row + Together <= rows)
      next(ScaledRows<Together>(step, top + row));
    while (row < rows)
      next(ScaledRows<1>(step, top + row));
    return largest;
  }

  const SoftmaxStep &step;
  const ptrdiff_t top;
  const int rows;
  std::byte *const out;
  float *const weights;
  /// For each row, a result for each lane.
  std::array<Vector, Lanes> partial;
};

bool softmaxStep(const SoftmaxStep &step) {
  bool fades = false;
  for (int top = 0; top < step.rows; top += Lanes)
    fades |= Band(step, top, HWY_MIN(Lanes, step.rows - top)).run();
  return fades;
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(softmaxStep);

bool softmaxStep(const SoftmaxStep &step) {
  return HWY_DYNAMIC_DISPATCH(softmaxStep)(step);
}

} // namespace attile::interpreter::simd
#endif
