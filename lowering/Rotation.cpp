#include "lowering/Rotation.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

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
      if (source && !source->getNumRegions() && isCheap(source))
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

/// A dot, with the waits just before it and its wait and releases just after.
static SmallVector<Operation *> withProtocol(sched::DotOp dot) {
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

static Value finishedResultOf(sched::DotOp dot) {
  auto wait = dyn_cast<sched::DotWaitOp>(dot->getNextNode());
  return wait && wait.getNumResults() == 1 ? wait.getResult(0) : Value();
}

std::optional<Rotation> Rotation::of(scf::ForOp loop) {
  Rotation parts;
  parts.loop = loop;
  parts.skip = findSkip(loop);
  parts.step = parts.skip ? parts.skip->work() : loop.getBody();
  SmallVector<sched::DotOp> dots;
  WalkResult walk = loop.walk([&](Operation *op) {
    if (auto dot = dyn_cast<sched::DotOp>(op))
      dots.push_back(dot);
    auto wait = dyn_cast<sched::WaitOp>(op);
    bool waitsForGroups =
        isa<sched::MeetOp>(op) ||
        (wait && !sched::hasOneWriter(sched::ringOf(wait.getRing())));
    return waitsForGroups ||
                   (isa<sched::DotOp>(op) && op->getBlock() != parts.step)
               ? WalkResult::interrupt()
               : WalkResult::advance();
  });
  if (walk.wasInterrupted() || dots.size() < 2)
    return std::nullopt;
  parts.firstDot = dots.front();
  parts.lastDot = dots.back();

  Value sum = finishedResultOf(parts.lastDot);
  if (!sum || !sum.hasOneUse() || !parts.lastDot.getAcc() ||
      *sum.user_begin() != parts.step->getTerminator())
    return std::nullopt;
  parts.sumIndex = sum.use_begin()->getOperandNumber();

  parts.headPart =
      Excerpt(withProtocol(parts.firstDot), loop, [](Operation *op) {
        return isPure(op) || isa<sched::AdvanceOp>(op);
      });
  if (parts.skip) {
    Value condition = parts.skip->branch.getCondition();
    if (!loop.isDefinedOutsideOfLoop(condition)) {
      if (!condition.getDefiningOp())
        return std::nullopt;
      parts.test = Excerpt(condition.getDefiningOp(), loop,
                           [](Operation *) { return true; });
    }
  }
  for (const Excerpt *early : {&parts.headPart, &parts.test})
    for (Value input : early->inputs())
      if (input != loop.getInductionVar())
        return std::nullopt;
  for (Operation *op : parts.headPart.operations())
    if (isa<sched::AdvanceOp, sched::DotWaitOp>(op))
      llvm::append_range(parts.headResults, op->getResults());

  parts.tailPart = Excerpt(
      withProtocol(parts.lastDot), loop->getParentOfType<sched::RoleOp>(),
      [](Operation *op) {
        return isPure(op) && !isa<RankedTensorType>(op->getResult(0).getType());
      });
  for (Value input : parts.tailPart.inputs())
    if (input != parts.lastDot.getAcc())
      parts.tailExtras.push_back(input);
  return parts;
}

SmallVector<Type> Rotation::stateTypes() const {
  SmallVector<Type> types(loop.getResultTypes());
  llvm::append_range(types, ValueRange(tailExtras).getTypes());
  return types;
}

SmallVector<Type> Rotation::headTypes() const {
  return llvm::to_vector(ValueRange(headResults).getTypes());
}

Values Rotation::idleState(Emitter &emit) const {
  Values state(loop.getInitArgs());
  for (Value extra : tailExtras)
    state.push_back(emit.zero(extra.getType()));
  return state;
}

Values Rotation::variables(ValueRange state) const {
  return Values(state.take_front(loop.getNumResults()));
}

Value Rotation::isLive(Emitter &emit, Value counter) const {
  IRMapping values;
  values.map(loop.getInductionVar(), counter);
  test.emitWith(emit, values);
  Value condition = values.lookupOrDefault(skip->branch.getCondition());
  return skip->when ? emit.negate(condition) : condition;
}

Value Rotation::firstStep(Emitter &emit) const {
  if (!skip)
    return loop.getLowerBound();
  return emit
      .loop(
          loop.getLowerBound(),
          [&](Values &counter) {
            // The test may load, so it is not made past the end.
            return emit
                .branch(
                    emit.lt(counter[0], loop.getUpperBound()), emit.getI1Type(),
                    [&] {
                      return Values{emit.negate(isLive(emit, counter[0]))};
                    },
                    [&] { return Values{emit.truth(false)}; })
                .front();
          },
          [&](ValueRange counter) {
            return Values{emit.add(counter[0], loop.getStep())};
          })
      .front();
}

/// Group `g` has the turn after a meeting at point `1 + g` with the one before.
static void meetForTurn(Emitter &emit, int64_t groups, bool pass) {
  Value group = sched::GroupIdOp::create(emit, emit.getI32Type());
  if (pass)
    group = emit.rem(emit.add(group, 1), groups);
  sched::MeetOp::create(emit, emit.add(group, 1), /*groups=*/2, pass);
}

void lowering::giveFirstTurn(sched::RoleOp role) {
  int64_t groups = role.getGroups();
  if (groups == 1)
    return;
  Emitter emit(&role.getBody()->front());
  emit.when(
      emit.eq(sched::GroupIdOp::create(emit, emit.getI32Type()), groups - 1),
      [&] { meetForTurn(emit, groups, /*pass=*/true); });
}

void Rotation::takeTurn(Emitter &emit, Operation *first,
                        Operation *last) const {
  int64_t groups = loop->getParentOfType<sched::RoleOp>().getGroups();
  if (groups == 1)
    return;
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPoint(first);
  meetForTurn(emit, groups, /*pass=*/false);
  emit.setInsertionPointAfter(last);
  meetForTurn(emit, groups, /*pass=*/true);
}

IRMapping Rotation::emitTail(Emitter &emit, ValueRange state,
                             Values &carried) const {
  IRMapping values;
  values.map(lastDot.getAcc(), state[sumIndex]);
  values.map(tailExtras, state.drop_front(loop.getNumResults()));
  tailPart.emitWith(emit, values);
  carried = variables(state);
  carried[sumIndex] = values.lookup(finishedResultOf(lastDot));
  return values;
}

Values Rotation::tail(Emitter &emit, ValueRange state) const {
  Values carried;
  emitTail(emit, state, carried);
  return carried;
}

Values Rotation::head(Emitter &emit, Value counter, Values *state) const {
  IRMapping values;
  values.map(loop.getInductionVar(), counter);
  headPart.emitWith(emit, values);
  Operation *first = values.lookup(firstDot.getOperation()), *last = first;
  if (state)
    last =
        emitTail(emit, Values(*state), *state).lookup(lastDot.getOperation());
  takeTurn(emit, first, last);
  return llvm::map_to_vector(
      headResults, [&](Value result) { return values.lookup(result); });
}

Values Rotation::middle(Emitter &emit, Value counter, ValueRange headed,
                        ValueRange carried) const {
  IRMapping values;
  values.map(loop.getInductionVar(), counter);
  values.map(loop.getRegionIterArgs(), carried);
  values.map(headResults, headed);
  if (skip)
    for (Operation &op :
         llvm::make_range(loop.getBody()->begin(), skip->branch->getIterator()))
      emit.clone(op, values);
  for (Operation &op : step->without_terminator())
    if (isPure(&op) || (!llvm::is_contained(headPart.operations(), &op) &&
                        !llvm::is_contained(tailPart.operations(), &op)))
      emit.clone(op, values);

  Values state(step->getTerminator()->getOperands());
  state[sumIndex] = lastDot.getAcc();
  llvm::append_range(state, tailExtras);
  for (Value &value : state)
    value = values.lookupOrDefault(value);
  return state;
}

Values Rotation::finish(Emitter &emit, Value first, ValueRange headed) const {
  Values initial = middle(emit, first, headed, loop.getInitArgs());
  return emit.count(
      emit.add(first, loop.getStep()), loop.getUpperBound(), loop.getStep(),
      initial, [&](Value counter, ValueRange state) {
        auto rotatedStep = [&] {
          Values carried(state);
          Values results = head(emit, counter, &carried);
          return middle(emit, counter, results, carried);
        };
        if (!skip)
          return rotatedStep();
        return emit.branch(isLive(emit, counter), state.getTypes(), rotatedStep,
                           [&] { return Values(state); });
      });
}

bool Rotation::isTailSelfContained() const {
  return llvm::none_of(tailExtras, [&](Value input) {
    return input.getDefiningOp<sched::AdvanceOp>() &&
           loop.isDefinedOutsideOfLoop(input);
  });
}

void Rotation::deepenRings() const {
  for (Value input : tailExtras)
    if (auto held = input.getDefiningOp<sched::AdvanceOp>())
      for (Operation *op : headPart.operations())
        if (isa<sched::AdvanceOp>(op) && op->getBlock() == held->getBlock() &&
            !op->isBeforeInBlock(held))
          sched::ringOf(held.getRing()).setSlots(2);
}
