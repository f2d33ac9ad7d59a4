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

/// `out = combine(a, b)`, for whole groups.
static void combineAll(simd::Strip combine, const Matrix &out, const Matrix &a,
                       const Matrix &b) {
  simd::Slot first{a.data, a.rowStride};
  combine({out.data, out.rowStride}, first, {b.data, b.rowStride}, first,
          out.rows, simd::groupsIn(out.columns));
}

/// Combines the `count` blocks of `source`'s rows into the first block of
/// `work`, which may be `source` itself. Folding one half onto the other sums
/// pairwise, the same on every target.
static void foldRows(simd::Strip combine, const Matrix &work, Matrix source,
                     int count) {
  int height = source.rows / count, width = source.columns;
  for (; count > 1; count -= count / 2, source = work) {
    int half = count / 2 * height;
    combineAll(combine, work.part(0, 0, half, width),
               source.part(count * height - half, 0, half, width), source);
    if (count % 2 != 0 && source.data != work.data)
      copy(work.part(half, 0, height, width),
           source.part(half, 0, height, width));
  }
}

/// Folds each row onto itself, until it has less than two groups.
Tile Machine::foldColumns(simd::Strip combine, Tile tile) {
  if (tile.columns >= 2 * Group && !tile.hasDenseRows())
    tile = copyOf(tile, tile.rows, tile.columns);
  while (int half = tile.columns / (2 * Group) * Group) {
    Tile folded = allocate(tile.dtype, tile.rows, tile.columns - half);
    combineAll(combine, folded.part(0, 0, tile.rows, half), tile,
               tile.part(0, half, tile.rows, half));
    if (int odd = folded.columns - half; odd > 0)
      copy(folded.part(0, half, tile.rows, odd),
           tile.part(0, 2 * half, tile.rows, odd));
    tile = std::move(folded);
  }
  return tile;
}

bool Machine::execute(const op::Reduce &reduce) {
  simd::Strip combine = strips[reduce.strip];
  std::span shape(typeOf(reduce.source).shape);
  Matrix source = elements(reduce.source);
  auto finish = [&](const Tile &work) {
    foldRows(combine, work, work, work.rows);
    Matrix result = define(reduce.result);
    std::memcpy(result.data, work.data, result.bytes());
    return true;
  };

  if (reduce.axis + 1 == std::ssize(shape)) {
    // Long rows fold where they lie, which leaves less to transpose.
    Tile folded = foldColumns(combine, tiles[reduce.source]);
    return finish(withAxisFirst(
        unfold(folded, std::array<int64_t, 2>{folded.rows, folded.columns}),
        1));
  }
  auto count = static_cast<int>(shape[reduce.axis]);
  if (count == 1 || !source.hasDenseRows() || source.columns % Group != 0)
    return finish(withAxisFirst(unfold(source, shape), reduce.axis));

  int height = 1;
  for (size_t axis = reduce.axis + 1; axis + 1 < shape.size(); ++axis)
    height *= static_cast<int>(shape[axis]);
  Tile work = allocate(source.dtype, (count + 1) / 2 * height, source.columns);
  Matrix result = define(reduce.result);
  size_t bytes = work.part(0, 0, height, work.columns).bytes();
  for (int row = 0; row < source.rows;
       row += count * height, result.data += bytes) {
    foldRows(combine, work, source.part(row, 0, count * height, source.columns),
             count);
    std::memcpy(result.data, work.data, bytes);
  }
  return true;
}

template <typename T>
static void sumAlongRows(const Matrix &sums, const Matrix &terms) {
  for (int row = 0; row < terms.rows; ++row) {
    Line<T> to = sums.line<T>(row), from = terms.line<T>(row);
    T sum = to[0] = from[0];
    for (int column = 1, stop = terms.columns; column < stop; ++column)
      to[column] = sum += from[column];
  }
}

bool Machine::execute(const op::Cumsum &cumsum) {
  const RegisterType &type = typeOf(cumsum.result);
  // Too few sums to fill a vector.
  if (cumsum.axis + 1 == std::ssize(type.shape) && type.rows < Group / 2 &&
      sizeOf(type.dtype) >= 4) {
    Matrix terms = elements(cumsum.source);
    (type.dtype == DType::F32 ? sumAlongRows<float>
     : type.dtype == DType::I32
         ? sumAlongRows<uint32_t>
         : sumAlongRows<uint64_t>)(define(cumsum.result), terms);
    return true;
  }
  Tile work = withAxisFirst(unfolded(cumsum.source), cumsum.axis);
  Matrix later = work.part(1, 0, work.rows - 1, work.columns);
  combineAll(strips[cumsum.strip], later, work, later);
  TensorView result =
      axisFirst(unfold(define(cumsum.result), type.shape), cumsum.axis);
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
