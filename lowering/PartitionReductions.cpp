// The Partitioner's operations that combine the elements along an axis.

#include "lowering/Partitioner.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using sched::AxisMap;
using tile::shapeOf;

/// What changes nothing when it is combined with an element of `type`.
static Value identityOf(Emitter &emit, tile::Reduction kind, Type type) {
  Type element = getElementTypeOrSelf(type);
  bool isMax = kind == tile::Reduction::Max;
  if (kind == tile::Reduction::Sum)
    return emit.zero(type);
  if (isa<FloatType>(element))
    return emit.real(type, isMax ? -INFINITY : INFINITY);
  unsigned width = element.getIntOrFloatBitWidth();
  if (width == 1)
    return emit.integer(type, !isMax);
  return emit.integer(type,
                      isMax ? llvm::minIntN(width) : llvm::maxIntN(width));
}

/// Reduces along `axis` within a warp, to a tile that has `layout`.
static Value reduce(Emitter &emit, tile::Reduction kind, Value share,
                    unsigned axis, const Layout &layout) {
  Type type = getElementTypeOrSelf(share);
  SmallVector<int64_t> shape(shapeOf(share.getType()));
  shape.erase(shape.begin() + axis);
  return tile::ReduceOp::create(
      emit, shape.empty() ? type : tileOf(shape, type, layout), kind, share,
      axis);
}

/// Lanes that would end with the same results may as well divide them, which
/// halves their shuffles at each step. Gives `lanes` to the axes that have
/// room.
static void dealOut(Team team, const AxisMap &lanes, Shape shape,
                    Layout &layout) {
  for (char bit : lanes.pattern()) {
    for (auto [axis, size] : llvm::reverse(llvm::zip_equal(layout, shape))) {
      Axis wider{AxisMap(axis.map.pattern().str() + bit), axis.isSplit};
      if (wider != axis && team.share(wider, size) == team.share(axis, size)) {
        axis = wider;
        break;
      }
    }
  }
}

/// Leaves one position along the axis for each warp that has part of it.
Partitioner::Piece Partitioner::reduceInWarps(tile::ReduceOp op, Piece source) {
  auto &[value, shape, layout] = source;
  Emitter emit(op);
  unsigned number = op.getAxis();
  Axis &axis = layout[number];
  // Makes the axis two, of which the second has `size` positions.
  auto divide = [&](int64_t size) {
    SmallVector<int64_t> sizes(shapeOf(value.getType()));
    sizes[number] /= size;
    sizes.insert(sizes.begin() + number + 1, size);
    Layout axes = layout;
    axes[number].map = axis.map.outer(size);
    axes.insert(axes.begin() + number + 1, {axis.map.inner(size)});
    value = tile::ReshapeOp::create(
        emit, tileOf(sizes, getElementTypeOrSelf(value), axes), value);
  };

  StringRef bits = axis.map.pattern();
  int64_t warps = warpsAlong(team, {axis.map}),
          below = warps == 1 ? axis.map.unit()
                             : int64_t{1} << bits.find_first_of("56");
  divide(warps * below);
  axis.map = axis.map.inner(warps * below);
  value = reduce(emit, op.getKind(), value, number, layout);

  divide(below);
  AxisMap lanes = axis.map.inner(below);
  axis.map = axis.map.outer(below);
  shape[number] = warpsAlong(team, axis);
  dealOut(team, lanes, shape, layout);
  value = reduce(emit, op.getKind(), value, number + 1, layout);
  return source;
}

Value Partitioner::makeReduce(tile::ReduceOp op) {
  Shape shape = op.getSource().getType().getShape();
  Layout layout = layouts.sourceOf(op), natural = layouts.natural(op);
  Value source = share(op.getSource(), layout);
  Emitter emit(op);
  source = emit.select(insideTile(emit, shape, layout, op.getAxis()), source,
                       identityOf(emit, op.getKind(), source.getType()));

  Layout wanted = natural;
  Axis &axis =
      *wanted.insert(wanted.begin() + op.getAxis(), layout[op.getAxis()]);
  // They may also differ if the source found its layout after the result did.
  if (axis.crossesWarps() || wanted != layout) {
    axis = {};
    Piece found = reduceInWarps(op, {source, llvm::to_vector(shape), layout});
    source = relay(op, found, found.shape, wanted);
  }
  return reduce(emit, op.getKind(), source, op.getAxis(), natural);
}

void Partitioner::makeSoftmaxStep(tile::SoftmaxStepOp op) {
  auto as = [&](Value operand, Value result) {
    return operand ? share(operand, layouts.natural(result)) : Value();
  };
  Value scores = as(op.getScores(), op.getWeights()), scale = op.getScale();
  Value shift = as(op.getShift(), op.getNewShift());
  Value sum = as(op.getSum(), op.getNewSum());
  Value acc = as(op.getAcc(), op.getNewAcc());

  Emitter emit(op);
  Shape shape = op.getScores().getType().getShape();
  if (shapeOf(scores.getType())[1] != shape[1]) {
    if (scale)
      scores = emit.binary<arith::MulFOp>(scores, std::exchange(scale, {}));
    scores = emit.select(
        insideTile(emit, shape, layouts.natural(op.getWeights()), 1), scores,
        emit.real(scores.getType(), -INFINITY));
  }
  SmallVector<Type> types;
  for (Value result : op.getResults())
    types.push_back(typeOf(result, layouts.natural(result)));
  auto step = tile::SoftmaxStepOp::create(emit, types, scores, shift, sum, acc,
                                          /*keep=*/Value(), scale,
                                          op.getLimit(), /*rows=*/nullptr);
  if (shape[0] < shapeOf(scores.getType())[0])
    step.setRows(shape[0]);
  for (auto [whole, made] : llvm::zip_equal(op.getResults(), step.getResults()))
    shares[whole][layouts.natural(whole)] = made;
}
