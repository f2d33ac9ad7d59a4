#include "lowering/Intervals.h"

#include "dialect/Views.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

static unsigned widthOf(Type type) {
  return getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

static Interval point(Value scalar) {
  APInt constant;
  if (matchPattern(scalar, m_ConstantInt(&constant)))
    return {scalar, scalar, constant.getSignificantBits()};
  auto widened = scalar.getDefiningOp<arith::ExtSIOp>();
  return {scalar, scalar,
          widthOf((widened ? widened.getIn() : scalar).getType())};
}

bool lowering::onlyRearranges(Operation *op) {
  return isa<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp,
             tile::TransposeOp, tile::ExtractOp>(op);
}

std::optional<std::pair<Value, Value>> lowering::sidesOf(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  if (llvm::is_contained({slt, sle}, op.getPredicate()))
    return {{op.getLhs(), op.getRhs()}};
  if (llvm::is_contained({sgt, sge}, op.getPredicate()))
    return {{op.getRhs(), op.getLhs()}};
  return std::nullopt;
}

bool lowering::isRepeatable(tile::LoadOp load, scf::ForOp loop) {
  return load->getParentOp() == loop && load.getBox().empty() &&
         isa<BlockArgument>(load.getView()) && !tile::isWritten(load.getView());
}

Intervals::Intervals(Emitter &emit, scf::ForOp loop, Value first, Value last)
    : emit(emit), loop(loop) {
  known[loop.getInductionVar()] = {first, last, widthOf(first.getType())};
}

Interval Intervals::of(Value value) {
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Interval bounds = evaluate(value);
  Operation *op = value.getDefiningOp();
  if (!bounds.low || (!bounds.isPoint() && mayBeLoose(op)))
    loose.insert(value);
  if (!bounds.low)
    bounds = anything(getElementTypeOrSelf(value));
  return known[value] = bounds;
}

/// A signed quotient counts, since a remainder is made from it by a subtraction
/// whose operands go together.
bool Intervals::mayBeLoose(Operation *op) const {
  return isa<arith::FloorDivSIOp, tile::BoundedOp, tile::GatherOp>(op) ||
         llvm::any_of(op->getOperands(), [&](Value operand) {
           return loose.contains(operand) && widthOf(operand.getType()) > 1;
         });
}

Interval Intervals::anything(Type type) {
  unsigned width = widthOf(type);
  if (width == 1)
    return {emit.truth(false), emit.truth(true), 1};
  return {emit.integer(type, llvm::minIntN(width)),
          emit.integer(type, llvm::maxIntN(width)), width};
}

Interval Intervals::orAnything(Value holds, Interval bounds) {
  if (matchPattern(holds, m_One()))
    return bounds;
  Interval whole = anything(bounds.low.getType());
  return {emit.select(holds, bounds.low, whole.low),
          emit.select(holds, bounds.high, whole.high), whole.bits};
}

/// Gives no bounds if nothing is known.
Interval Intervals::evaluate(Value value) {
  bool isScalar = !isa<RankedTensorType>(value.getType());
  if (isScalar && (!loop || loop.isDefinedOutsideOfLoop(value)))
    return point(value);
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumResults() != 1 || op->getNumRegions() != 0)
    return {};
  if (SplatElementsAttr uniform; matchPattern(value, m_Constant(&uniform)))
    return point(
        arith::ConstantOp::create(emit, uniform.getSplatValue<TypedAttr>()));
  if (onlyRearranges(op))
    return of(op->getOperand(0));
  if (auto bounded = dyn_cast<tile::BoundedOp>(op)) {
    Interval low = of(bounded.getLow()), high = of(bounded.getHigh());
    return {low.low, high.high, std::max(low.bits, high.bits)};
  }
  if (auto gather = dyn_cast<tile::GatherOp>(op))
    return lookUp(gather);
  if (Interval exact = evaluateExactly(op); exact.low)
    return exact;
  return widthOf(value.getType()) == 1 ? evaluatePredicate(op)
                                       : evaluateInteger(op);
}

/// An elementwise operation on points is that operation on scalars.
Interval Intervals::evaluateExactly(Operation *op) {
  // For one iteration, a load is one that the loop would make.
  auto load = dyn_cast<tile::LoadOp>(op);
  bool mayLoad = load && loop && of(loop.getInductionVar()).isPoint() &&
                 isRepeatable(load, loop);
  if (!mayLoad && !op->hasTrait<OpTrait::Elementwise>() &&
      !isa<arith::ConstantOp>(op))
    return {};
  IRMapping points;
  for (Value operand : op->getOperands().drop_front(mayLoad)) {
    if (!getElementTypeOrSelf(operand).isInteger() || !of(operand).isPoint())
      return {};
    points.map(operand, of(operand).low);
  }
  Value result = emit.clone(*op, points)->getResult(0);
  result.setType(getElementTypeOrSelf(result));
  return point(result);
}

/// A gather that reaches at most two entries along each of two axes, as in a
/// mask of blocks, is bounded by those entries.
Interval Intervals::lookUp(tile::GatherOp gather) {
  Value view = gather.getView();
  auto indices = llvm::map_to_vector(gather.getIndices(),
                                     [&](Value index) { return of(index); });
  if (!isa<BlockArgument>(view) || tile::isWritten(view) ||
      llvm::count_if(indices, std::not_fn(&Interval::isPoint)) > 2)
    return {};
  Value isNear = emit.truth(true);
  SmallVector<Emitter::Values> corners(1);
  for (auto [axis, index] : llvm::enumerate(indices)) {
    Value extent = tile::ExtentOp::create(emit, emit.getI32Type(), view, axis);
    isNear = emit.both(isNear, emit.ge(index.low, 0));
    isNear = emit.both(isNear, emit.within(index.high, extent));
    isNear = emit.both(isNear, emit.within(emit.sub(index.high, index.low), 2));
    for (size_t corner : llvm::seq(corners.size())) {
      corners[corner].push_back(index.low);
      if (!index.isPoint())
        corners.emplace_back(Emitter::Values(corners[corner])).back() =
            index.high;
    }
  }
  if (matchPattern(isNear, m_Zero()))
    return {};

  Type type = gather.getType().getElementType();
  Value isWhole = of(gather.getValid()).low;
  Interval whole = anything(type);
  auto cover = [&] {
    Emitter::Values entries;
    for (ValueRange corner : corners)
      entries.push_back(tile::LoadOp::create(
          emit, type, view, corner, ValueRange(), ArrayRef<int32_t>()));
    // Positions that are not valid hold zero.
    Value low = emit.select(isWhole, entries.front(), 0), high = low;
    for (Value entry : entries) {
      low = whole.bits == 1 ? emit.both(low, entry) : emit.min(low, entry);
      high = whole.bits == 1 ? emit.either(high, entry) : emit.max(high, entry);
    }
    return Emitter::Values{low, high};
  };
  Emitter::Values bounds = emit.branch(isNear, {type, type}, cover, [&] {
    return Emitter::Values{whole.low, whole.high};
  });
  return {bounds[0], bounds[1], whole.bits};
}

Interval Intervals::evaluatePredicate(Operation *op) {
  auto operand = [&](unsigned index) { return of(op->getOperand(index)); };
  auto both = [&](Interval a, Interval b) {
    return Interval{emit.both(a.low, b.low), emit.both(a.high, b.high), 1};
  };
  auto either = [&](Interval a, Interval b) {
    return Interval{emit.either(a.low, b.low), emit.either(a.high, b.high), 1};
  };
  auto negate = [&](Interval a) {
    return Interval{emit.negate(a.high), emit.negate(a.low), 1};
  };
  auto choose = [&](Interval condition, Interval a, Interval b) {
    Interval first = both(condition, a);
    return either(first, both(negate(condition), b));
  };
  // Evaluated in order, so that the code is the same under any compiler.
  for (Value value : op->getOperands())
    if (getElementTypeOrSelf(value).isInteger())
      of(value);
  return TypeSwitch<Operation *, Interval>(op)
      .Case([&](arith::AndIOp) { return both(operand(0), operand(1)); })
      .Case([&](arith::OrIOp) { return either(operand(0), operand(1)); })
      .Case([&](arith::XOrIOp) {
        return choose(operand(1), negate(operand(0)), operand(0));
      })
      .Case([&](arith::SelectOp) {
        return choose(operand(0), operand(1), operand(2));
      })
      .Case([&](tile::HiddenOp) {
        return Interval{emit.negate(operand(0).high), emit.truth(true), 1};
      })
      .Case([&](arith::CmpIOp comparison) { return compare(comparison); })
      .Default(Interval());
}

Interval Intervals::compare(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  if (widthOf(op.getLhs().getType()) == 1)
    return {};
  Interval a = of(op.getLhs()), b = of(op.getRhs());
  switch (arith::CmpIPredicate predicate = op.getPredicate()) {
  case slt:
  case sle:
    return {emit.compare(predicate, a.high, b.low),
            emit.compare(predicate, a.low, b.high), 1};
  case sgt:
  case sge:
    return {emit.compare(predicate, a.low, b.high),
            emit.compare(predicate, a.high, b.low), 1};
  case eq:
  case ne: {
    Value all = emit.ge(a.low, b.high), some = emit.le(a.low, b.high);
    all = emit.both(all, emit.le(a.high, b.low));
    some = emit.both(some, emit.ge(a.high, b.low));
    if (predicate == eq)
      return {all, some, 1};
    return {emit.negate(some), emit.negate(all), 1};
  }
  default:
    return {};
  }
}

Interval Intervals::evaluateInteger(Operation *op) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  auto operand = [&](unsigned index) { return of(op->getOperand(index)); };
  return TypeSwitch<Operation *, Interval>(op)
      .Case([&](tile::IotaOp iota) {
        Interval last = point(emit.i32(iota.getType().getNumElements() - 1));
        return Interval{emit.i32(0), last.high, last.bits};
      })
      .Case<arith::AddIOp, arith::SubIOp, arith::MulIOp>(
          [&](auto) { return calculate(op); })
      .Case<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp,
            arith::DivUIOp, arith::ShRSIOp>([&](auto) { return divide(op); })
      .Case<arith::MinSIOp, arith::MaxSIOp>([&]<typename OpT>(OpT) {
        Interval a = operand(0), b = operand(1);
        return Interval{emit.binary<OpT>(a.low, b.low),
                        emit.binary<OpT>(a.high, b.high),
                        std::max(a.bits, b.bits)};
      })
      .Case<arith::ExtSIOp, arith::ExtUIOp>([&]<typename OpT>(OpT widen) {
        // Each keeps the order of one kind of operand: integers, or predicates.
        if (isa<arith::ExtUIOp>(op) != (widthOf(widen.getIn().getType()) == 1))
          return Interval();
        Interval a = operand(0);
        return Interval{emit.createOrFold<OpT>(type, a.low),
                        emit.createOrFold<OpT>(type, a.high),
                        std::max(a.bits, 2U)};
      })
      .Case([&](arith::TruncIOp) { return narrow(operand(0), type); })
      .Case([&](math::AbsIOp) {
        Interval a = operand(0);
        Value zero = emit.zero(type);
        Value low = emit.max(emit.max(emit.sub(zero, a.high), a.low), 0);
        Value high = emit.max(emit.sub(zero, a.low), a.high);
        return orAnything(emit.gt(a.low, llvm::minIntN(widthOf(type))),
                          {low, high, widthOf(type)});
      })
      .Case([&](arith::SelectOp) {
        Interval condition = operand(0), a = operand(1), b = operand(2);
        auto choose = [&](Value first, Value second, Value mixed) {
          return emit.select(condition.low, first,
                             emit.select(condition.high, mixed, second));
        };
        return Interval{choose(a.low, b.low, emit.min(a.low, b.low)),
                        choose(a.high, b.high, emit.max(a.high, b.high)),
                        std::max(a.bits, b.bits)};
      })
      .Default(Interval());
}

/// A sum, a difference or a product. One that might wrap is calculated in 64
/// bits, and is anything if it does.
Interval Intervals::calculate(Operation *op) {
  Interval a = of(op->getOperand(0)), b = of(op->getOperand(1));
  Type type = a.low.getType();
  unsigned bits =
      isa<arith::MulIOp>(op) ? a.bits + b.bits : std::max(a.bits, b.bits) + 1;
  bool staysExact =
      cast<arith::ArithIntegerOverflowFlagsInterface>(op).hasNoSignedWrap() &&
      !mayBeLoose(op);
  bool mayWrap = bits > widthOf(type) && !staysExact;
  if (mayWrap && bits > 64)
    return {};
  if (mayWrap)
    for (Value *bound : {&a.low, &a.high, &b.low, &b.high})
      *bound = emit.createOrFold<arith::ExtSIOp>(emit.getI64Type(), *bound);

  Interval result;
  if (isa<arith::AddIOp>(op)) {
    result = {emit.add(a.low, b.low), emit.add(a.high, b.high)};
  } else if (isa<arith::SubIOp>(op)) {
    result = {emit.sub(a.low, b.high), emit.sub(a.high, b.low)};
  } else if (APInt factor; matchPattern(b.low, m_ConstantInt(&factor)) &&
                           factor.isNonNegative() &&
                           of(op->getOperand(1)).isPoint()) {
    result = {emit.mul(a.low, b.low), emit.mul(a.high, b.low)};
  } else {
    result.low = result.high = emit.mul(a.low, b.low);
    for (Value corner : {emit.mul(a.low, b.high), emit.mul(a.high, b.low),
                         emit.mul(a.high, b.high)})
      result = {emit.min(result.low, corner), emit.max(result.high, corner)};
  }
  result.bits = std::min(bits, widthOf(result.low.getType()));
  return mayWrap ? narrow(result, type) : result;
}

/// Dividing by a positive point, or shifting by one, keeps the order.
Interval Intervals::divide(Operation *op) {
  Interval a = of(op->getOperand(0)), b = of(op->getOperand(1));
  if (!b.isPoint())
    return {};
  auto apply = [&](Value bound) {
    return emit
        .create(emit.getLoc(), op->getName().getIdentifier(), {bound, b.low},
                bound.getType())
        ->getResult(0);
  };
  Value ordered = emit.ge(b.low, 0);
  // A dividend at the type's minimum is no element's, and must not meet -1.
  b.low = emit.select(ordered, b.low, 1);
  if (isa<arith::DivUIOp>(op))
    ordered = emit.both(ordered, emit.ge(a.low, 0));
  return orAnything(ordered, {apply(a.low), apply(a.high), a.bits});
}

Interval Intervals::narrow(Interval wide, Type type) {
  unsigned width = widthOf(type);
  Interval result{emit.createOrFold<arith::TruncIOp>(type, wide.low),
                  emit.createOrFold<arith::TruncIOp>(type, wide.high),
                  std::min(wide.bits, width)};
  if (wide.bits <= width)
    return result;
  Value fits = emit.ge(wide.low, llvm::minIntN(width));
  return orAnything(emit.both(fits, emit.le(wide.high, llvm::maxIntN(width))),
                    result);
}
