// Reductions, products and the softmax step, in terms of simd/.

#include "interpreter/Machine.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

namespace attile::interpreter {

using simd::Group;

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

static TensorView axisFirst(TensorView tensor, int axis) {
  for (auto *values : {&tensor.shape, &tensor.strides})
    std::rotate(values->begin(), values->begin() + axis,
                values->begin() + axis + 1);
  return tensor;
}

/// The elements of `work` in the shape of `like`, whose first axis is its rows.
static TensorView shapedLike(const Matrix &work, const TensorView &like) {
  int columns = static_cast<int>(like.shape[like.rank - 1]);
  TensorView shaped = unfold(Matrix::dense(work.data, work.dtype, 0, columns),
                             std::span(like.shape).first(like.rank));
  shaped.strides[0] = work.rowStride;
  return shaped;
}

Tile Machine::withAxisFirst(const TensorView &tile, int axis) {
  TensorView source = axisFirst(tile, axis);
  int others = 1;
  for (int other = 1; other < source.rank; ++other)
    others *= static_cast<int>(source.shape[other]);
  Tile moved = allocate(source.dtype, static_cast<int>(source.shape[0]),
                        simd::groupsIn(others) * Group);
  moved.columns = others;
  copy(shapedLike(moved, source), source);
  return moved;
}

/// `into = combine(from, into)`, for whole groups.
static void combineInto(simd::Strip combine, const Matrix &into,
                        std::byte *from) {
  simd::Slot to{into.data, into.rowStride};
  combine(to, {from, into.rowStride}, to, to, into.rows,
          simd::groupsIn(into.columns));
}

bool Machine::execute(const op::Reduce &reduce) {
  // Folding one half onto the other sums pairwise, the same on every target.
  simd::Strip combine = strips[reduce.strip];
  TensorView source = unfolded(reduce.source);
  Tile folded;
  if (const Matrix &given = tiles[reduce.source];
      reduce.axis == source.rank - 1 && given.columns >= 2 * Group) {
    // Long rows fold where they lie, which leaves less to transpose.
    folded = copyOf(given, given.rows, given.columns);
    for (int groups = folded.columns / Group; groups > 1;
         groups -= groups / 2) {
      int half = groups / 2 * Group;
      combineInto(combine,
                  folded.part(0, groups * Group - half, folded.rows, half),
                  folded.data);
      folded.data = folded.at(0, half);
      folded.columns -= half;
    }
    source.shape[reduce.axis] = folded.columns;
    source = unfold(folded, std::span(source.shape).first(source.rank));
  }
  Tile work = withAxisFirst(source, reduce.axis);
  for (int rows = work.rows; rows > 1; rows -= rows / 2)
    combineInto(combine, work.part(0, 0, rows / 2, work.columns),
                work.at(rows - rows / 2, 0));
  Matrix result = define(reduce.result);
  std::memcpy(result.data, work.data, result.bytes());
  return true;
}

bool Machine::execute(const op::Cumsum &cumsum) {
  Tile work = withAxisFirst(unfolded(cumsum.source), cumsum.axis);
  combineInto(strips[cumsum.strip],
              work.part(1, 0, work.rows - 1, work.columns), work.data);
  TensorView result = axisFirst(
      unfold(define(cumsum.result), typeOf(cumsum.result).shape), cumsum.axis);
  copy(result, shapedLike(work, result));
  return true;
}

//===----------------------------------------------------------------------===//
// Products and the softmax step
//===----------------------------------------------------------------------===//

void Machine::dot(Reg result, Reg left, Reg right, Reg acc) {
  Matrix a = stored(left), b = stored(right),
         sums = acc == NoReg ? Matrix() : stored(acc);
  int rows = std::max(a.rows, sums.rows),
      columns = std::max(b.columns, sums.columns);
  // Repeating a term changes nothing only if it is zero or NaN.
  int depth = std::max(a.columns, b.rows);
  if (depth < typeOf(left).columns && !b.endsInZeros() &&
      !a.transposed().endsInZeros())
    depth = typeOf(left).columns;
  // These hold their buffers, in case the accumulator is an operand too.
  Tile first = corner(left, rows, depth),
       second = corner(right, depth, columns);
  bool adds = acc != NoReg && !sums.isColumnOfZeros();
  Tile out = adds ? takeForWriting(acc, rows, columns)
                  : allocate(DType::F32, rows, columns);
  multiply(*pool, out, first, second, adds, trails[position], errands);
  tiles[result] = std::move(out);
}

bool Machine::execute(const op::Dot &product) {
  dot(product.result, product.a, product.b, product.acc);
  return true;
}

bool Machine::execute(const op::SoftmaxStep &step) {
  constexpr float Hidden = -std::numeric_limits<float>::infinity();
  float scale = step.scale == NoReg ? 1 : scalar<float>(step.scale);
  Matrix given = stored(step.scores);
  int rows = std::max(
      {given.rows, stored(step.shift).columns, stored(step.sum).columns});
  for (Reg matrix : {step.acc, step.keep})
    if (matrix != NoReg)
      rows = std::max(rows, stored(matrix).rows);
  // Repeated columns can be left out only if they weigh nothing.
  int columns = given.columns, allColumns = typeOf(step.scores).columns;
  for (int row = 0; row < given.rows && columns < allColumns; ++row)
    if (step.keep != NoReg ||
        given.get<float>(row, columns - 1) * scale != Hidden)
      columns = allColumns;

  Tile scores = compact(step.scores, rows, columns);
  if (step.keep != NoReg) {
    Tile masked = allocate(DType::F32, rows, columns);
    Tile keep = compact(step.keep, rows, columns);
    for (size_t i = 0; i < masked.count(); ++i)
      masked.as<float>()[i] =
          keep.as<uint8_t>()[i] != 0 ? scores.as<float>()[i] * scale : Hidden;
    scores = std::move(masked);
    scale = 1;
  }

  Tile shift = compact(step.shift, 1, rows), sum = compact(step.sum, 1, rows);
  Tile fade = allocate(DType::F32, 1, scores.rows);
  Tile scratch = allocate(DType::F32, simd::SoftmaxBand, scores.columns);
  Matrix weights = define(step.weights, rows, columns);
  bool fades = simd::softmaxStep(
      {scores.rows, scores.columns, scores.as<float>(), scale,
       static_cast<float>(step.limit * std::numbers::ln2), shift.as<float>(),
       sum.as<float>(), weights.dtype, weights.data,
       define(step.newShift, 1, rows).as<float>(),
       define(step.newSum, 1, rows).as<float>(), fade.as<float>(),
       scratch.as<float>()});
  if (step.acc == NoReg)
    return true;

  // Shifts seldom move, so most steps pass the accumulator on untouched.
  std::span factors(fade.as<float>(), rows);
  if (!fades ||
      (stored(step.acc).isColumnOfZeros() &&
       std::ranges::none_of(factors, [](float x) { return std::isnan(x); }))) {
    tiles[step.newAcc] = tiles[step.acc];
    return true;
  }
  Tile acc = takeForWriting(step.acc, rows, stored(step.acc).columns);
  for (int row = 0; row < rows; ++row)
    if (factors[row] != 1)
      simd::scaleFloats(&acc.get<float>(row, 0), factors[row], acc.columns);
  tiles[step.newAcc] = std::move(acc);
  return true;
}

} // namespace attile::interpreter
