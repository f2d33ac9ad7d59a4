// Elementwise chains, reductions and the softmax step, in terms of simd/.

#include "interpreter/Machine.h"

#include <algorithm>
#include <limits>
#include <numbers>

namespace attile::interpreter {

//===----------------------------------------------------------------------===//
// Chains
//===----------------------------------------------------------------------===//

/// A chain runs all its steps on this many elements before it goes on, so that
/// its temporaries stay in the L1 cache.
static constexpr int StripLength = 1024;
/// Not a multiple of 4096, which would put every slot in the same cache sets.
static constexpr size_t SlotBytes = StripLength * sizeof(int64_t) + 320;

static void runSteps(const op::Chain &chain, const simd::Strip *strips,
                     std::byte *const *slots, size_t count) {
  for (const op::Chain::Step &step : chain.steps)
    strips[step.strip](slots[step.result], slots[step.a], slots[step.b],
                       slots[step.c], count);
}

void Machine::runOnScalars(const op::Chain &chain) {
  Pool::Buffer scratch = pool->take(chain.temporaries * sizeof(int64_t));
  std::byte **slot = slots.data();
  for (const Regs *regs : {&chain.inputs, &chain.outputs})
    for (Reg reg : *regs)
      *slot++ = reinterpret_cast<std::byte *>(&scalars[reg]);
  for (int i = 0; i < chain.temporaries; ++i)
    *slot++ = scratch.data() + i * sizeof(int64_t);
  runSteps(chain, strips, slots.data(), 1);
}

/// How many rows of the outputs must be computed, given the stored inputs; or
/// how many columns, if `across`.
static int extentOf(const op::Chain &chain, std::span<const Tile> inputs,
                    bool across) {
  auto along = [&](const Matrix &input) {
    return across ? input.columns : input.rows;
  };
  int extent = along(*std::ranges::max_element(inputs, {}, along));
  for (const op::Chain::Gate &gate : chain.gates) {
    const Matrix &mask = inputs[gate.input];
    int gated = along(mask);
    for (int other : gate.others)
      gated = std::max(gated, along(inputs[other]));
    if (gated < extent && (across ? mask.transposed() : mask).endsInZeros())
      extent = gated;
  }
  return extent;
}

/// A range's validity is true, then false to the end. Storing it short is how a
/// mask comes to be short.
static void shortenBoolVector(Matrix &vector) {
  if (vector.dtype != DType::Bool || (vector.rows > 1 && vector.columns > 1))
    return;
  int &length = vector.rows > 1 ? vector.rows : vector.columns;
  while (length > 1 && vector.data[length - 2] == vector.data[length - 1])
    --length;
}

bool Machine::execute(const op::Chain &chain) {
  size_t inputs = chain.inputs.size(), fixed = inputs + chain.outputs.size();
  slots.resize(std::max(slots.size(), fixed + chain.temporaries));
  const RegisterType &type = typeOf(chain.outputs[0]);
  if (type.kind == RegisterType::Kind::Scalar) {
    runOnScalars(chain);
    return true;
  }

  Pool::Buffer scratch = pool->take((inputs + chain.temporaries) * SlotBytes);
  for (int i = 0; i < chain.temporaries; ++i)
    slots[fixed + i] = scratch.data() + (inputs + i) * SlotBytes;
  for (Reg input : chain.inputs)
    chainInputs.push_back(stored(input));
  int rows = extentOf(chain, chainInputs, false);
  int columns = extentOf(chain, chainInputs, true);
  for (size_t i = 0; i < inputs; ++i)
    chainInputs[i] = corner(chain.inputs[i], rows, columns);
  for (Reg output : chain.outputs)
    define(output, rows, columns);

  // A strip is some whole rows, or part of one.
  int stripWidth = std::min(columns, StripLength);
  int stripHeight = StripLength / stripWidth;
  for (int left = 0; left < columns; left += stripWidth)
    for (int top = 0; top < rows; top += stripHeight) {
      int height = std::min(stripHeight, rows - top);
      int width = std::min(stripWidth, columns - left);
      for (size_t i = 0; i < inputs; ++i) {
        if (chainInputs[i].rowStride == 0 && top > 0)
          continue; // The slot still has these very rows.
        Matrix part = chainInputs[i].part(top, left, height, width);
        slots[i] = part.isDense() ? part.data : scratch.data() + i * SlotBytes;
        if (!part.isDense())
          copy(Matrix::dense(slots[i], part.dtype, height, width), part);
      }
      for (size_t i = inputs; i < fixed; ++i)
        slots[i] = tiles[chain.outputs[i - inputs]].at(top, left);
      runSteps(chain, strips, slots.data(),
               static_cast<size_t>(height) * width);
    }
  chainInputs.clear();
  for (Reg output : chain.outputs)
    shortenBoolVector(tiles[output]);
  return true;
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

static TensorView axisFirst(TensorView tensor, int axis) {
  for (auto *values : {&tensor.shape, &tensor.strides})
    std::rotate(values->begin(), values->begin() + axis,
                values->begin() + axis + 1);
  return tensor;
}

/// A dense tile's elements, in the shape of `like`.
static TensorView shapedLike(const Matrix &dense, const TensorView &like) {
  int columns = static_cast<int>(like.shape[like.rank - 1]);
  return unfold(Matrix::dense(dense.data, dense.dtype, 0, columns),
                std::span(like.shape).first(like.rank));
}

Tile Machine::withAxisFirst(Reg reg, int axis) {
  TensorView source = axisFirst(unfolded(reg), axis);
  int rows = static_cast<int>(source.shape[0]);
  Tile moved =
      allocate(source.dtype, rows, static_cast<int>(tiles[reg].count() / rows));
  copy(shapedLike(moved, source), source);
  return moved;
}

bool Machine::execute(const op::Reduce &reduce) {
  // Folding one half onto the other sums pairwise, the same on every target.
  Tile work = withAxisFirst(reduce.source, reduce.axis);
  for (int rows = work.rows; rows > 1; rows -= rows / 2)
    strips[reduce.strip](work.data, work.data, work.at(rows - rows / 2, 0),
                         work.data,
                         static_cast<size_t>(rows / 2) * work.columns);
  Matrix result = define(reduce.result);
  std::memcpy(result.data, work.data, result.bytes());
  return true;
}

bool Machine::execute(const op::Cumsum &cumsum) {
  Tile work = withAxisFirst(cumsum.source, cumsum.axis);
  for (int row = 1; row < work.rows; ++row)
    strips[cumsum.strip](work.at(row, 0), work.at(row - 1, 0), work.at(row, 0),
                         work.data, work.columns);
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
  Tile out = acc == NoReg ? allocate(DType::F32, rows, columns)
                          : takeForWriting(acc, rows, columns);
  multiply(*pool, out, first, second, acc != NoReg, trails[position]);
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
  simd::softmaxStep({scores.rows, scores.columns, scores.as<float>(), scale,
                     static_cast<float>(step.limit * std::numbers::ln2),
                     shift.as<float>(), sum.as<float>(), weights.dtype,
                     weights.data, define(step.newShift, 1, rows).as<float>(),
                     define(step.newSum, 1, rows).as<float>(), fade.as<float>(),
                     scratch.as<float>()});
  if (step.acc == NoReg)
    return true;

  // Shifts seldom move, so most steps pass the accumulator on untouched.
  std::span fades(fade.as<float>(), scores.rows);
  if (std::ranges::all_of(fades, [](float factor) { return factor == 1; })) {
    tiles[step.newAcc] = tiles[step.acc];
    return true;
  }
  Tile acc = takeForWriting(step.acc, rows, stored(step.acc).columns);
  for (int row = 0; row < acc.rows; ++row) {
    float factor = fades[row], *values = &acc.get<float>(row, 0);
    if (factor == 1)
      continue;
#pragma omp simd
    for (int column = 0; column < acc.columns; ++column)
      values[column] *= factor;
  }
  tiles[step.newAcc] = std::move(acc);
  return true;
}

} // namespace attile::interpreter
