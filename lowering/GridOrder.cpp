#include "lowering/GridOrder.h"

#include "dialect/Sched.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

/// Whether any of `values` is computed from any of `sources`. The counter of a
/// loop does not count as computed from its bounds.
static bool dependsOn(ValueRange values, ValueRange sources) {
  SetVector<Value> reached(values.begin(), values.end());
  for (size_t next = 0; next < reached.size(); ++next)
    if (Operation *op = reached[next].getDefiningOp())
      reached.insert(op->operand_begin(), op->operand_end());
  return llvm::any_of(sources,
                      [&](Value source) { return reached.contains(source); });
}

static Value bytesOf(Emitter &emit, Value view, int64_t weight) {
  auto type = cast<tile::ViewType>(view.getType());
  Value bytes = emit.integer(emit.getI64Type(),
                             weight * sched::bytesOf(type.getElementType()));
  for (unsigned axis : llvm::seq(type.getRank()))
    bytes = emit.mul(bytes, arith::ExtUIOp::create(
                                emit, emit.getI64Type(),
                                tile::ExtentOp::create(emit, emit.getI32Type(),
                                                       view, axis)));
  return bytes;
}

GridOrder::GridOrder(Emitter &emit, tile::GridOp grid, int64_t cacheBytes)
    : extents(grid.getExtents()), fromEnd(grid.getTrend().value_or(0) > 0),
      startsFirst(grid.getHeavyStart()), outer(emit.i32(1)) {
  for (Value extent : ArrayRef(extents).drop_back())
    outer = emit.mul(extent, outer);
  points = emit.mul(extents.back(), outer);

  ValueRange indices = grid.getBody()->getArguments();
  bool sideBySide = grid.getTrend().value_or(0) != 0;
  // Lines that are written stay in both halves of the cache, and go stale.
  constexpr int64_t WrittenWeight = 3;
  llvm::MapVector<Value, int64_t> kept;
  grid.walk([&](tile::AccessOpInterface access) {
    if (access.getBox().size() < 2)
      return;
    if (!dependsOn(access.getIndices(), indices.back()))
      kept[access.getView()] =
          isa<tile::LoadOp, sched::CopyInOp>(*access) ? 1 : WrittenWeight;
    else if (!dependsOn(access.getIndices(), indices.drop_back()))
      sideBySide = true;
  });
  if (!sideBySide || extents.size() == 1)
    return;

  Value bytes = emit.zero(emit.getI64Type());
  for (auto [view, weight] : kept)
    bytes = emit.add(bytesOf(emit, view, weight), bytes);
  Value sections = emit.div(emit.add(bytes, cacheBytes - 1), cacheBytes);
  sections = emit.createOrFold<arith::TruncIOp>(
      emit.getI32Type(), emit.max(emit.min(sections, INT32_MAX), 1));
  section =
      emit.max(emit.div(emit.add(outer, emit.sub(sections, 1)), sections), 1);
}

Value GridOrder::isCoarse(Emitter &emit) const {
  constexpr int Few = 3;
  return emit.lt(
      section ? emit.mul(section, extents.back()) : points,
      emit.mul(sched::BlockCountOp::create(emit, emit.getI32Type()), Few));
}

/// Gives the quotient, and leaves the remainder in `dividend`.
static Value divide(Emitter &emit, Value &dividend, Value divisor) {
  Value quotient = emit.div(dividend, divisor);
  dividend = emit.sub(dividend, emit.mul(quotient, divisor));
  return quotient;
}

std::pair<Value, Value> GridOrder::placeOf(Emitter &emit, Value number,
                                           Value length) const {
  if (!section) {
    Value index =
        extents.size() > 1 ? divide(emit, number, length) : emit.i32(0);
    return {index, number};
  }
  Value first =
      emit.mul(divide(emit, number, emit.mul(section, length)), section);
  Value along = divide(emit, number, emit.min(section, emit.sub(outer, first)));
  return {emit.add(first, number), along};
}

Emitter::Values GridOrder::indicesOf(Emitter &emit, Value number) const {
  Emitter::Values indices(extents.size());
  Value rest;
  if (startsFirst) {
    Value isStart = emit.lt(number, outer);
    auto [index, along] = placeOf(emit, emit.max(emit.sub(number, outer), 0),
                                  emit.max(emit.sub(extents.back(), 1), 1));
    rest = emit.select(isStart, number, index);
    indices.back() = emit.select(isStart, emit.i32(0), emit.add(along, 1));
  } else {
    std::tie(rest, indices.back()) = placeOf(emit, number, extents.back());
  }
  for (size_t axis : llvm::reverse(llvm::seq(extents.size() - 1))) {
    indices[axis] = rest;
    if (axis > 0)
      rest = divide(emit, indices[axis], extents[axis]);
  }
  if (fromEnd)
    indices.back() = emit.sub(emit.sub(extents.back(), 1), indices.back());
  return indices;
}
