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
Value Partitioner::corner(Emitter &emit, char letter, int64_t size) {
  return isSplit(letter) ? emit.mul(group, team.share(letter, size))
                         : emit.i32(0);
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
  Layout lineLayout(shape.size(), '-');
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
        Layout source = layout;
        for (auto [letter, size] : llvm::zip_equal(
                 source, broadcast.getSource().getType().getShape()))
          letter = size == 1 ? '-' : letter;
        return onShares(source);
      })
      .Case([&](tile::TransposeOp transpose) {
        Layout source = layout;
        for (auto [letter, axis] :
             llvm::zip_equal(layout, transpose.getOrder()))
          source[axis] = letter;
        return onShares(source);
      })
      .Case([&](tile::ExtractOp extract) {
        return layouts.staysInRegisters(extract, layout)
                   ? onShares(layout)
                   : makeExtract(extract, layout);
      })
      .Case([&](tile::ConcatOp concat) {
        return layouts.staysInRegisters(concat, layout)
                   ? onShares(layout)
                   : makeConcat(concat, layout);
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
  Layout source = reshapeLayout(layout, to, from);
  if (source.empty())
    return exchange(op, op.getSource(), 0, op.getType(), layout,
                    [&](const Emitter::Values &positions) {
                      return rowMajor(emit, positions, to);
                    });
  Value moved = emit.createOrFold<tile::ReshapeOp>(
      typeOf(op, reshapeLayout(source, from, to)),
      share(op.getSource(), source));
  return emit.createOrFold<tile::BroadcastOp>(typeOf(op, layout), moved);
}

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

Value Partitioner::makeReduce(tile::ReduceOp op) {
  Layout layout = layouts.sourceOf(op), natural = layouts.natural(op);
  // The source may have found its layout after the result did.
  if (!natural.empty() && Layout(layout).erase(op.getAxis(), 1) != natural)
    layout = natural.insert(op.getAxis(), 1,
                            StringRef(natural).contains_insensitive('c') ? '-'
                                                                         : 'c');
  Value source = share(op.getSource(), layout);
  Emitter emit(op);
  source =
      emit.select(insideTile(emit, op.getSource().getType().getShape(), layout,
                             op.getAxis()),
                  source, identityOf(emit, op.getKind(), source.getType()));
  layout.erase(op.getAxis(), 1);
  return tile::ReduceOp::create(
      emit, layout.empty() ? op.getType() : typeOf(op, layout), op.getKind(),
      source, op.getAxis());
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
  auto step =
      tile::SoftmaxStepOp::create(emit, types, scores, shift, sum, acc,
                                  /*keep=*/Value(), scale, op.getLimit());
  if (shape[0] < shapeOf(scores.getType())[0])
    step->setAttr(sched::RowsAttribute, emit.getI64IntegerAttr(shape[0]));
  for (auto [whole, made] : llvm::zip_equal(op.getResults(), step.getResults()))
    shares[whole][layouts.natural(whole)] = made;
}
