// The function's IR is the tape. A pullback walks it backwards, and takes the
// rule for each elementwise operation from the prelude.

#include "frontend/Derivatives.h"

#include "dialect/Locations.h"
#include "frontend/Coercions.h"
#include "frontend/Numbers.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace attile::frontend {
namespace {
using Gradients = DenseMap<Value, Number>;

class Pullback {
public:
  Pullback(Evaluator &evaluator, Number mask)
      : evaluator(evaluator), e(evaluator.e), mask(std::move(mask)) {}

  /// Has the gradient of what is loaded from `tensor` added to `sum`.
  void addTarget(const Object &tensor, const Object &sum);
  Number run(ArrayRef<Operation *> tape, Value input, const Number &output,
             const Number &gradient);

private:
  bool isActive(Operation *op) const;
  void markActive(ArrayRef<Operation *> tape);
  void walkBack(ArrayRef<Operation *> tape, Gradients &gradients);
  void pull(Operation *op, const Number &gradient, Gradients &gradients);
  void pullBranch(scf::IfOp branch, Gradients &gradients);
  void add(Gradients &gradients, Value value, const Number &gradient);
  Value sumViewOf(Value view);
  Number masked(Value value, const Number &gradient);
  [[noreturn]] void refuse(Operation *op) const;

  Evaluator &evaluator;
  Emitter &e;
  Number mask;
  /// For a view that has a gradient, the view that it is added to.
  DenseMap<Value, Value> sums;
  /// The floats that depend on `x` or on such a view.
  DenseSet<Value> active;
  /// The values whose elements do not line up with the mask's. Their gradients
  /// were masked while they still did.
  DenseSet<Value> moved;
};
} // namespace

void Pullback::addTarget(const Object &tensor, const Object &sum) {
  TensorRef source = asTensor(e, tensor, "what has a gradient");
  TensorRef target = asTensor(e, sum, "what a gradient is added to");
  requireWritable(e, *target);
  if (!isFloat(source->type) || !isFloat(target->type) ||
      bitsOf(target->type) < 16)
    e.fail(Error::Kind::Type, "cannot add the gradient of {} to {}",
           describe(tensor), describe(sum));
  if (source->local || target->local)
    e.fail(Error::Kind::Source, "a view made in a grid has no gradient; pass "
                                "the tensor, and let the function slice it");
  Text message{source->name() + " has shape "};
  (message += show(shapeOf(*source))) += ", but its gradient has ";
  e.require(evaluator.equal(shapeOf(*source), shapeOf(*target)),
            message += show(shapeOf(*target)));
  Value view = e.viewOf(*source);
  sums.try_emplace(view, e.viewOf(*target));
  active.insert(view);
}

bool Pullback::isActive(Operation *op) const {
  return op
      ->walk([&](Operation *inner) {
        return llvm::any_of(inner->getOperands(),
                            [&](Value value) { return active.contains(value); })
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

void Pullback::markActive(ArrayRef<Operation *> tape) {
  for (Operation *op : tape)
    if (isActive(op))
      for (Value result : op->getResults())
        if (!getElementTypeOrSelf(result).isInteger())
          active.insert(result);
}

void Pullback::refuse(Operation *op) const {
  throw Error{Error::Kind::Source,
              "vjp differentiates only elementwise operations, branches and "
              "loads, and this is none of them",
              tile::placesOf<Location>(op->getLoc())};
}

Value Pullback::sumViewOf(Value view) {
  auto slice = view.getDefiningOp<tile::SliceOp>();
  if (!slice)
    return sums.at(view);
  return e.create<tile::SliceOp>(sumViewOf(slice.getView()), slice.getAxis(),
                                 slice.getStart(), slice.getStop());
}

/// The gradient of `value`, without what the mask excludes.
Number Pullback::masked(Value value, const Number &gradient) {
  if (mask.bounds.is(1) || (mask.isTile() && moved.contains(value)))
    return gradient;
  return where(e, mask, gradient, 0.0);
}

/// Undoes a broadcast from `shape`.
static Number sumTo(Emitter &e, const Number &gradient,
                    ArrayRef<int64_t> shape) {
  if (shape.empty())
    return reduce(e, gradient, tile::Reduction::Sum, std::nullopt);
  Number total = gradient;
  for (size_t axis : llvm::reverse(llvm::seq(shape.size())))
    if (shape[axis] != gradient.shape()[axis])
      total = reduce(e, total, tile::Reduction::Sum, axis);
  return reshape(e, total, shape);
}

void Pullback::add(Gradients &gradients, Value value, const Number &gradient) {
  if (!active.contains(value))
    return;
  Number part = broadcast(e, convert(e, gradient, Element::F32),
                          tile::shapeOf(value.getType()));
  auto [entry, isNew] = gradients.try_emplace(value, part);
  if (!isNew)
    entry->second = apply(e, "+", entry->second, part);
}

void Pullback::pull(Operation *op, const Number &gradient,
                    Gradients &gradients) {
  Value source = op->getOperand(0), result = op->getResult(0);
  if (moved.contains(result) || !op->hasTrait<OpTrait::Elementwise>())
    moved.insert_range(op->getOperands());
  ArrayRef<int64_t> shape = tile::shapeOf(source.getType());
  auto addend = [&](Value view) {
    Type type = cast<tile::ViewType>(view.getType()).getElementType();
    return convert(e, masked(result, gradient), elementOf(type)).ir;
  };
  if (auto load = dyn_cast<tile::LoadOp>(op)) {
    Value view = sumViewOf(source);
    e.create<tile::StoreOp>(addend(view), view, load.getIndices(),
                            load.getStops(), load.getAxes(), /*add=*/true);
  } else if (auto gather = dyn_cast<tile::GatherOp>(op)) {
    Value view = sumViewOf(source);
    e.create<tile::ScatterOp>(addend(view), view, gather.getValid(),
                              gather.getIndices(), /*add=*/true);
  } else if (isa<tile::SplatOp, tile::BroadcastOp>(op)) {
    add(gradients, source, sumTo(e, masked(result, gradient), shape));
  } else if (isa<tile::ReshapeOp>(op) ||
             (isa<tile::ExtractOp>(op) &&
              ShapedType::getNumElements(shape) == 1)) {
    add(gradients, source, reshape(e, masked(result, gradient), shape));
  } else if (auto turn = dyn_cast<tile::TransposeOp>(op)) {
    add(gradients, source,
        transpose(e, masked(result, gradient), inverseOf(turn.getOrder())));
  } else {
    std::string rule = ("_pull_" + op->getName().stripDialect()).str();
    if (!evaluator.hasPrelude(rule))
      refuse(op);
    std::vector<Object> values{gradient, Number(result)};
    for (Value operand : op->getOperands())
      values.emplace_back(Number(operand));
    for (auto [operand, part] : llvm::zip(
             op->getOperands(), itemsOf(evaluator.callPrelude(rule, values))))
      add(gradients, operand, *part.as<Number>());
  }
}

/// The values in an arm are gone by now, so the same branch computes them
/// again.
void Pullback::pullBranch(scf::IfOp branch, Gradients &gradients) {
  SetVector<Value> outer;
  branch.walk([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (active.contains(operand) && !isa<tile::ViewType>(operand.getType()))
        outer.insert(operand);
  });
  auto pullArm = [&](Block *arm) -> Object {
    IRMapping copies;
    SmallVector<Operation *> tape;
    for (Operation &op : arm->without_terminator()) {
      if (op.walk([](Operation *inner) {
              return isa<tile::StoreOp, tile::ScatterOp>(inner)
                         ? WalkResult::interrupt()
                         : WalkResult::advance();
            }).wasInterrupted())
        refuse(&op);
      if (op.getNumResults())
        tape.push_back(e.builder.clone(op, copies));
    }
    markActive(tape);
    Gradients inner;
    for (auto [result, yielded] :
         llvm::zip(branch.getResults(), arm->getTerminator()->getOperands()))
      if (gradients.contains(result)) {
        add(inner, copies.lookupOrDefault(yielded), gradients.at(result));
        if (moved.contains(result))
          moved.insert(copies.lookupOrDefault(yielded));
      }
    walkBack(tape, inner);
    Tuple parts;
    for (Value value : outer)
      parts.items.emplace_back(inner.lookup_or(value, Number(0.0)));
    return parts;
  };
  Object parts = evaluator.choose(
      Number(Value(branch.getCondition())),
      [&] { return pullArm(branch.thenBlock()); },
      [&] { return pullArm(branch.elseBlock()); });
  for (auto [value, part] : llvm::zip(outer, itemsOf(parts)))
    add(gradients, value, *part.as<Number>());
}

void Pullback::walkBack(ArrayRef<Operation *> tape, Gradients &gradients) {
  for (Operation *op : llvm::reverse(tape)) {
    if (llvm::none_of(op->getResults(),
                      [&](Value result) { return gradients.contains(result); }))
      continue;
    if (auto branch = dyn_cast<scf::IfOp>(op))
      pullBranch(branch, gradients);
    else if (op->getNumResults() != 1 || op->getNumRegions())
      refuse(op);
    else
      pull(op, Number(gradients.at(op->getResult(0))), gradients);
  }
}

Number Pullback::run(ArrayRef<Operation *> tape, Value input,
                     const Number &output, const Number &gradient) {
  active.insert(input);
  markActive(tape);
  Gradients gradients;
  if (output.onDevice())
    add(gradients, output.ir, gradient);
  walkBack(tape, gradients);
  Number x(input);
  Number result =
      broadcast(e, gradients.lookup_or(input, Number(0.0)), x.shape());
  return convert(e, masked(input, result), x.type);
}

Object vjp(Evaluator &evaluator, const Object &function, const Number &x,
           ArrayRef<Object> rest) {
  Emitter &e = evaluator.e;
  if (!isFloat(x.type))
    failExpected(e, x, "x", "made of floats");
  // A value of its own, apart from any use of `x` that the function captures.
  Value given = e.toDevice(x).ir;
  Operation *start = e.create<arith::BitcastOp>(given.getType(), given);
  Value input = start->getResult(0);
  Arguments arguments{{Number(input)}};
  llvm::append_range(arguments.positional, rest);
  Number output = asNumber(e, evaluator.call(function, std::move(arguments)),
                           "what the function returns");
  SmallVector<Operation *> tape;
  for (Operation *op = start->getNextNode(); op; op = op->getNextNode())
    tape.push_back(op);

  Object pullback = native(
      "pullback", "gradient *sums where?",
      [=, rest = rest.vec()](Evaluator &caller, ArrayRef<Object> x) -> Object {
        Emitter &e = caller.e;
        Number mask =
            x[2].is<None>() ? true : truth(e, asNumber(e, x[2], "where"));
        Pullback walk(caller, mask.isTile() ? broadcast(e, mask, output.shape())
                                            : mask);
        const std::vector<Object> &sums = x[1].as<Tuple>()->items;
        if (sums.size() > rest.size())
          e.fail(Error::Kind::Type,
                 "the function has {} after x, but the pullback was given {}",
                 counted(rest.size(), "argument", "arguments"), sums.size());
        for (auto [tensor, sum] : llvm::zip(rest, sums))
          if (!sum.is<None>())
            walk.addTarget(tensor, sum);
        return walk.run(tape, input, output, asNumber(e, x[0], "gradient"));
      });
  return Tuple{{output, pullback}};
}

} // namespace attile::frontend
