// Operations that combine elements along an axis that lies within a warp.

#include "backends/nvptx/Codegen.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::AxisMap;
using Combine = function_ref<Register(Register, Register)>;

static Register combine(Thread &thread, tile::Reduction kind, Register a,
                        Register b) {
  bool isFloat = a->getType()->isFloatTy(),
       isMax = kind == tile::Reduction::Max;
  if (kind == tile::Reduction::Sum)
    return isFloat ? thread.CreateFAdd(a, b) : thread.CreateAdd(a, b);
  if (isFloat)
    return isMax ? thread.CreateMaximum(a, b) : thread.CreateMinimum(a, b);
  if (a->getType()->isIntegerTy(1))
    return isMax ? thread.CreateOr(a, b) : thread.CreateAnd(a, b);
  return isMax ? thread.max(a, b) : thread.min(a, b);
}

static unsigned maskOf(char bit) {
  return AxisMap(StringRef(&bit, 1)).threadMask();
}

static Register hasBit(Thread &thread, unsigned mask) {
  return thread.CreateIsNotNull(thread.CreateAnd(thread.id(), mask));
}

/// Combines across the two lanes that `mask` tells apart. Of each two registers
/// that are `stride` apart, each lane ends with one.
static Registers halve(Thread &thread, const Registers &values, int64_t stride,
                       unsigned mask, Combine pair) {
  Register isUpper = hasBit(thread, mask);
  Registers halved;
  for (int64_t number : seq(std::ssize(values))) {
    if (number / stride % 2 != 0)
      continue;
    Register low = values[number], high = values[number + stride];
    Register kept = thread.CreateSelect(isUpper, high, low);
    halved.push_back(pair(
        kept, thread.fromLane(thread.CreateSelect(isUpper, low, high), mask)));
  }
  return halved;
}

/// Lanes along the axis end with the same results, unless the result's layout
/// has their bits at the end of another axis's pattern.
void Codegen::emit(tile::ReduceOp op) {
  Frame from(op.getSource().getType()), to(op.getType());
  auto pair = [&](Register a, Register b) {
    return combine(thread, op.getKind(), a, b);
  };
  int64_t stride = from.stride(op.getAxis()), count = from.count(op.getAxis());
  Registers reduced(from.size() / count, nullptr);
  for (auto [number, element] : enumerate(registers(op.getSource()))) {
    Register &sofar =
        reduced[number / stride / count * stride + number % stride];
    sofar = sofar ? pair(sofar, element) : element;
  }
  for (size_t axis : reverse(seq(to.rank()))) {
    const AxisMap &old = from.map(axis < op.getAxis() ? axis : axis + 1);
    for (char bit : to.map(axis).pattern().drop_front(old.pattern().size()))
      reduced =
          halve(thread, reduced, to.stride(axis) * old.registers(old.unit()),
                maskOf(bit), pair);
  }
  for (Register &value : reduced)
    value = thread.combineLanes(
        value, from.map(op.getAxis()).threadMask() & ~to.threadMask(), pair);
  define(op, reduced);
}

/// For each of a thread's `values` along an axis with the pattern `bits`, the
/// sum of all that come before it. It adds neighbours, and recurs on the sums.
static Registers sumsBefore(Thread &thread, const Registers &values,
                            StringRef bits, Combine add) {
  // Adding this changes no value, not even a zero's sign, and so folds away.
  Register nothing = values.front()->getType()->isFloatTy()
                         ? thread.f32(-0.0)
                         : Constant::getNullValue(values.front()->getType());
  Registers sums, lower, before;
  if (bits.empty()) {
    before.push_back(nothing);
    for (Register value : drop_end(values))
      before.push_back(add(before.back(), value));
  } else if (bits.front() == AxisMap::Register) {
    for (size_t number = 0; number < values.size(); number += 2)
      sums.push_back(add(values[number], values[number + 1]));
    for (auto [pair, sum] :
         enumerate(sumsBefore(thread, sums, bits.drop_front(), add)))
      before.append({sum, add(sum, values[2 * pair])});
  } else {
    unsigned mask = maskOf(bits.front());
    Register isUpper = hasBit(thread, mask);
    for (Register value : values) {
      Register other = thread.fromLane(value, mask);
      sums.push_back(add(value, other));
      lower.push_back(thread.CreateSelect(isUpper, other, nothing));
    }
    before = sumsBefore(thread, sums, bits.drop_front(), add);
    for (auto [sum, value] : zip_equal(before, lower))
      sum = add(sum, value);
  }
  return before;
}

void Codegen::emit(tile::CumsumOp op) {
  Frame frame(op.getType());
  auto add = [&](Register a, Register b) {
    return combine(thread, tile::Reduction::Sum, a, b);
  };
  int64_t stride = frame.stride(op.getAxis()),
          count = frame.count(op.getAxis());
  Registers sums = registers(op.getSource());
  for (int64_t first : seq(frame.size())) {
    if (first / stride % count != 0)
      continue;
    Registers line;
    for (int64_t step : seq(count))
      line.push_back(sums[first + step * stride]);
    for (auto [step, before] : enumerate(
             sumsBefore(thread, line, frame.map(op.getAxis()).pattern(), add)))
      sums[first + step * stride] = add(before, line[step]);
  }
  define(op, sums);
}

void Codegen::emit(sched::RelayoutOp op) {
  auto layout = cast<sched::LayoutAttr>(op.getType().getEncoding());
  unsigned alongRow = sched::LaneMask & ~Frame(op.getType()).threadMask();
  Registers rows = registers(op.getSource());
  for (Register &row : rows) {
    if (!layout.getPartial())
      row = thread.combineLanes(row, alongRow, [&](Register a, Register b) {
        return thread.CreateFAdd(a, b);
      });
    else if (row != thread.f32(0))
      row = thread.CreateSelect(thread.isFirstWith(~alongRow), row,
                                thread.f32(0));
  }
  define(op, rows);
}
