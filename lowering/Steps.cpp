#include "lowering/Steps.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

static bool choosesScalars(Operation *op) {
  return isa<scf::IfOp>(op) &&
         llvm::none_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>);
}

Excerpt::Excerpt(ArrayRef<Operation *> roots, Operation *scope,
                 function_ref<bool(Operation *)> isCheap) {
  auto include = [&](auto &self, Operation *op) -> void {
    SetVector<Value> used(op->operand_begin(), op->operand_end());
    getUsedValuesDefinedAbove(op->getRegions(), used);
    for (Value value : used) {
      Operation *source = value.getDefiningOp();
      if (ops.contains(source) ||
          !scope->isAncestor(value.getParentBlock()->getParentOp()))
        continue;
      if (source && (!source->getNumRegions() || choosesScalars(source)) &&
          isCheap(source))
        self(self, source);
      else
        needs.insert(value);
    }
    ops.insert(op);
  };
  for (Operation *root : roots)
    include(include, root);
}

void Excerpt::emitWith(Emitter &emit, IRMapping &values) const {
  for (Operation *op : ops)
    emit.clone(*op, values);
}

SmallVector<Operation *> lowering::withProtocol(sched::DotOp dot) {
  Operation *op = dot;
  while (isa_and_present<sched::WaitOp>(op->getPrevNode()))
    op = op->getPrevNode();
  SmallVector<Operation *> ops;
  for (; op != dot; op = op->getNextNode())
    ops.push_back(op);
  do
    ops.push_back(std::exchange(op, op->getNextNode()));
  while (isa<sched::DotWaitOp, sched::ArriveOp>(op));
  return ops;
}

bool lowering::reads(sched::DotOp dot, Value ring) {
  return llvm::any_of(dot->getOperands(), [&](Value operand) {
    auto window = operand.getDefiningOp<sched::WindowOp>();
    return window && window.getRing() == ring;
  });
}

bool lowering::isCheapScalar(Operation *op) {
  return isPure(op) && op->getNumResults() == 1 &&
         !isa<RankedTensorType>(op->getResult(0).getType());
}

bool lowering::isOfALaterLap(sched::WaitOp wait) {
  return llvm::count_if(wait.getRing().getUsers(), [&](Operation *user) {
           return isa<sched::AdvanceOp>(user) &&
                  user->getBlock() == wait->getBlock() &&
                  user->isBeforeInBlock(wait);
         }) > 1;
}

/// Collects, in order, what must move with `op` to get above `limit`.
static bool collectMovable(Operation *op, Operation *limit,
                           SetVector<Operation *> &moved) {
  if (auto wait = dyn_cast<sched::WaitOp>(op); wait && isOfALaterLap(wait))
    return false;
  for (Value operand : op->getOperands()) {
    Operation *source = operand.getDefiningOp();
    if (!source || source->getBlock() != limit->getBlock() ||
        source->isBeforeInBlock(limit) || moved.contains(source))
      continue;
    if (source->getNumRegions() ||
        !(isPure(source) || isa<sched::AdvanceOp>(source)) ||
        !collectMovable(source, limit, moved))
      return false;
  }
  moved.insert(op);
  return true;
}

void lowering::moveUp(ArrayRef<Operation *> ops, Operation *limit) {
  SetVector<Operation *> moved;
  if (!llvm::all_of(
          ops, [&](Operation *op) { return collectMovable(op, limit, moved); }))
    return;
  for (Operation *op : moved) {
    if (op == limit)
      limit = limit->getNextNode();
    else
      op->moveBefore(limit);
  }
}

std::optional<Steps> Steps::of(scf::ForOp loop) {
  Steps steps;
  steps.loop = loop;
  steps.work = loop.getBody();
  steps.carried = Values(loop.getYieldedValues());
  std::optional<Skip> skip = findSkip(loop);
  if (!skip)
    return steps;
  steps.work = skip->work();
  steps.carried = skip->carriedBy(steps.work);
  steps.condition = skip->branch.getCondition();
  steps.skipsWhen = skip->when;
  if (loop.isDefinedOutsideOfLoop(steps.condition))
    return steps;
  if (!steps.condition.getDefiningOp())
    return std::nullopt;
  steps.test = Excerpt(steps.condition.getDefiningOp(), loop,
                       [](Operation *) { return true; });
  return steps.test.needsOnly(loop.getInductionVar()) ? std::optional(steps)
                                                      : std::nullopt;
}

bool Steps::hasNestedDots() const {
  return llvm::any_of(*work, [](Operation &op) {
    return op.getNumRegions() && contains<sched::DotOp>(&op);
  });
}

Value Steps::isLive(Emitter &emit, Value counter) const {
  IRMapping values;
  values.map(loop.getInductionVar(), counter);
  test.emitWith(emit, values);
  Value holds = values.lookupOrDefault(condition);
  return skipsWhen ? emit.negate(holds) : holds;
}

Value Steps::exists(Emitter &emit, Value counter) const {
  return emit.lt(counter, loop.getUpperBound());
}

Value Steps::from(Emitter &emit, Value start) const {
  if (!condition)
    return start;
  // The test may load, so it is not made past the end.
  auto isSkipped = [&](Values &counter) {
    return emit
        .branch(
            exists(emit, counter[0]), emit.getI1Type(),
            [&] { return Values{emit.negate(isLive(emit, counter[0]))}; },
            [&] { return Values{emit.truth(false)}; })
        .front();
  };
  return emit
      .loop(start, isSkipped,
            [&](ValueRange counter) {
              return Values{emit.add(counter[0], loop.getStep())};
            })
      .front();
}

IRMapping Steps::begin(Emitter &emit, Value counter,
                       ValueRange variables) const {
  IRMapping values;
  values.map(loop.getInductionVar(), counter);
  values.map(loop.getRegionIterArgs(), variables);
  if (condition)
    for (Operation &op : llvm::make_range(loop.getBody()->begin(),
                                          work->getParentOp()->getIterator()))
      emit.clone(op, values);
  return values;
}

Values Steps::after(Emitter &emit, Value counter, ValueRange initial,
                    function_ref<Values(Value, ValueRange)> step) const {
  return emit.count(emit.add(counter, loop.getStep()), loop.getUpperBound(),
                    loop.getStep(), initial, [&](Value next, ValueRange state) {
                      if (!condition)
                        return step(next, state);
                      return emit.branch(
                          isLive(emit, next), state.getTypes(),
                          [&] { return step(next, state); },
                          [&] { return Values(state); });
                    });
}
