// The Partitioner's operations that stay in each thread's registers.

#include "lowering/Partitioner.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

RankedTensorType Partitioner::typeOf(Value whole, const Layout &layout) const {
  return team.shareOf(cast<RankedTensorType>(whole.getType()), layout);
}

/// This group's share of `whole` in `layout`.
Value Partitioner::share(Value whole, const Layout &layout) {
  if (auto found = shares[whole].find(layout); found != shares[whole].end())
    return found->second;
  Operation *op = whole.getDefiningOp();
  Layout natural = layouts.natural(whole);
  bool isOwn = natural.empty() ? layout == totalOf(layout) : layout == natural;
  if (auto step = dyn_cast<tile::SoftmaxStepOp>(op); step && isOwn) {
    makeSoftmaxStep(step);
    return shares[whole][layout];
  }
  Value made = isOwn ? make(op, layout) : convert(whole, layout);
  return shares[whole][layout] = made;
}

/// Where this group's share of an axis starts.
Value Partitioner::corner(Emitter &emit, const Axis &axis, int64_t size) {
  return axis.isSplit ? emit.mul(group, team.share(axis, size)) : emit.i32(0);
}

/// For each element of a share, its position along `axis` of the whole tile.
Value Partitioner::position(Emitter &emit, Shape shape, const Layout &layout,
                            unsigned axis) {
  auto indices = [&](Shape whole, const Layout &its) {
    return team.shareOf(RankedTensorType::get(whole, emit.getI32Type()), its);
  };
  Value index =
      tile::IotaOp::create(emit, indices(shape[axis], {layout[axis]}));
  index = emit.createOrFold<arith::AddIOp>(
      index, emit.like(index, corner(emit, layout[axis], shape[axis])),
      arith::IntegerOverflowFlags::nsw);
  SmallVector<int64_t> line(shape.size(), 1);
  Layout lineLayout(shape.size());
  line[axis] = shape[axis];
  lineLayout[axis] = layout[axis];
  index = emit.createOrFold<tile::ReshapeOp>(indices(line, lineLayout), index);
  return emit.createOrFold<tile::BroadcastOp>(indices(shape, layout), index);
}

/// Which elements of a share are not padding along `axes`.
Value Partitioner::insideTile(Emitter &emit, Shape shape, const Layout &layout,
                              ArrayRef<unsigned> axes) {
  Value inside = emit.integer(
      team.shareOf(RankedTensorType::get(shape, emit.getI1Type()), layout), 1);
  for (unsigned axis : axes)
    if (team.padded(layout[axis], shape[axis]) != shape[axis])
      inside = emit.both(
          emit.lt(position(emit, shape, layout, axis), shape[axis]), inside);
  return inside;
}

Value Partitioner::insideTile(Emitter &emit, Shape shape,
                              const Layout &layout) {
  return insideTile(emit, shape, layout,
                    llvm::to_vector(llvm::seq<unsigned>(shape.size())));
}

/// Has every group act on a tile that is split, and one act on any other.
void Partitioner::once(Emitter &emit, const Layout &layout,
                       function_ref<void()> act) {
  if (team.groups == 1 || isSplit(layout))
    act();
  else
    emit.when(emit.eq(group, 0), act);
}

/// `layout` with no padding along the axes of `shape` that are of size one.
static Layout unpadded(Layout layout, Shape shape) {
  for (auto [axis, size] : llvm::zip_equal(layout, shape))
    axis = size == 1 ? Axis() : axis;
  return layout;
}

Value Partitioner::make(Operation *op, const Layout &layout) {
  Value whole = op->getResult(0);
  if (routes.isCopied(op))
    return readCopy(whole, layout);
  RankedTensorType type = typeOf(whole, layout);
  Emitter emit(op);
  // The same operation on shares of its operands, which have `theirs`.
  auto onShares = [&](const Layout &theirs) -> Value {
    IRMapping operands;
    for (Value operand : op->getOperands())
      if (isa<RankedTensorType>(operand.getType()))
        operands.map(operand, share(operand, theirs));
    Value result = emit.clone(*op, operands)->getResult(0);
    result.setType(type);
    return result;
  };
  return TypeSwitch<Operation *, Value>(op)
      .Case([&](arith::ConstantOp constant) {
        return arith::ConstantOp::create(
            emit,
            cast<DenseElementsAttr>(constant.getValue()).resizeSplat(type));
      })
      .Case([&](tile::IotaOp iota) {
        return position(emit, iota.getType().getShape(), layout, 0);
      })
      .Case([&](tile::BroadcastOp broadcast) {
        return onShares(
            unpadded(layout, shapeOf(broadcast.getSource().getType())));
      })
      .Case([&](tile::TransposeOp transpose) {
        Layout source = layout;
        for (auto [axis, number] :
             llvm::zip_equal(layout, transpose.getOrder()))
          source[number] = axis;
        return onShares(source);
      })
      .Case([&](tile::ExtractOp extract) {
        Layout source = layouts.sourceOf(extract, layout);
        return source.empty() ? makeExtract(extract, layout) : onShares(source);
      })
      .Case([&](tile::ConcatOp concat) {
        return joined(team, concat, layout).empty() ? makeConcat(concat, layout)
                                                    : onShares(layout);
      })
      .Case(
          [&](tile::ReshapeOp reshape) { return makeReshape(reshape, layout); })
      .Case([&](tile::ReduceOp reduce) { return makeReduce(reduce); })
      .Case([&](tile::DotOp dot) { return makeDot(dot); })
      .Case([&](tile::LoadOp load) { return makeLoad(load, layout); })
      .Case([&](tile::GatherOp gather) { return makeGather(gather, layout); })
      .Default([&](Operation *) { return onShares(layout); });
}

Value Partitioner::makeReshape(tile::ReshapeOp op, const Layout &layout) {
  Shape from = op.getSource().getType().getShape(),
        to = op.getType().getShape();
  Emitter emit(op);
  Layout source = reshaped(team, layout, to, from);
  if (source.empty())
    return relay(op, pieceOf(op.getSource()), to, layout);
  Value moved = emit.createOrFold<tile::ReshapeOp>(
      typeOf(op, unpadded(layout, to)), share(op.getSource(), source));
  return emit.createOrFold<tile::BroadcastOp>(typeOf(op, layout), moved);
}
