#include "lowering/Rotation.h"

#include "lowering/Rings.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

static Value finishedResultOf(sched::DotOp dot) {
  auto wait = dyn_cast<sched::DotWaitOp>(dot->getNextNode());
  return wait && wait.getNumResults() == 1 ? wait.getResult(0) : Value();
}

/// Whether `part` has every `OpT` of its step on the rings that `dot` reads.
template <typename OpT>
static bool hasAll(const Excerpt &part, sched::DotOp dot) {
  return llvm::all_of(dot->getBlock()->getOps<OpT>(), [&](OpT op) {
    return !reads(dot, op.getRing()) ||
           llvm::is_contained(part.operations(), op);
  });
}

std::optional<Rotation> Rotation::of(scf::ForOp loop) {
  std::optional<Steps> steps = Steps::of(loop);
  if (!steps)
    return std::nullopt;
  Rotation parts;
  parts.loop = loop;
  parts.sequence = *steps;
  auto dots = llvm::to_vector(steps->block()->getOps<sched::DotOp>());
  WalkResult walk = loop.walk([&](Operation *op) {
    auto wait = dyn_cast<sched::WaitOp>(op);
    bool waitsForGroups =
        isa<sched::MeetOp>(op) ||
        (wait && !sched::isSupplied(sched::ringOf(wait.getRing())));
    return waitsForGroups ? WalkResult::interrupt() : WalkResult::advance();
  });
  if (walk.wasInterrupted() || dots.size() < 2 || steps->hasNestedDots())
    return std::nullopt;
  parts.firstDot = dots.front();
  parts.lastDot = dots.back();

  Value sum = finishedResultOf(parts.lastDot);
  if (!sum || !sum.hasOneUse() || !parts.lastDot.getAcc() ||
      llvm::count(steps->results(), sum) != 1)
    return std::nullopt;
  parts.sumIndex = llvm::find(steps->results(), sum) - steps->results().begin();

  parts.headPart =
      Excerpt(withProtocol(parts.firstDot), loop, [](Operation *op) {
        return isPure(op) || isa<sched::AdvanceOp>(op);
      });
  if (!parts.headPart.needsOnly(loop.getInductionVar()))
    return std::nullopt;
  for (Operation *op : parts.headPart.operations())
    if (isa<sched::AdvanceOp, sched::DotWaitOp>(op))
      llvm::append_range(parts.headResults, op->getResults());

  parts.tailPart =
      Excerpt(withProtocol(parts.lastDot),
              loop->getParentOfType<sched::RoleOp>(), isCheapScalar);
  if (!hasAll<sched::WaitOp>(parts.headPart, parts.firstDot) ||
      !hasAll<sched::ArriveOp>(parts.tailPart, parts.lastDot))
    return std::nullopt;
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

void Rotation::stagger() const {
  Emitter emit(firstDot);
  takeTurn(emit, firstDot, firstDot);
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
  IRMapping values = sequence.begin(emit, counter, carried);
  values.map(headResults, headed);
  for (Operation &op : sequence.block()->without_terminator())
    if (isPure(&op) || (!llvm::is_contained(headPart.operations(), &op) &&
                        !llvm::is_contained(tailPart.operations(), &op)))
      emit.clone(op, values);

  Values state = sequence.results();
  state[sumIndex] = lastDot.getAcc();
  llvm::append_range(state, tailExtras);
  for (Value &value : state)
    value = values.lookupOrDefault(value);
  return state;
}

Values Rotation::finish(Emitter &emit, Value first, ValueRange headed) const {
  Values initial = middle(emit, first, headed, loop.getInitArgs());
  return sequence.after(emit, first, initial,
                        [&](Value counter, ValueRange state) {
                          Values carried(state);
                          Values results = head(emit, counter, &carried);
                          return middle(emit, counter, results, carried);
                        });
}

bool Rotation::isTailSelfContained() const {
  return llvm::none_of(tailExtras, [&](Value input) {
    return input.getDefiningOp<sched::AdvanceOp>() &&
           loop.isDefinedOutsideOfLoop(input);
  });
}

bool Rotation::deepenRings(int64_t sharedBytes) const {
  auto launch = loop->getParentOfType<tile::LaunchOp>();
  auto rings = llvm::to_vector(launch.getOps<sched::RingOp>());
  auto before = llvm::map_to_vector(
      rings, [](sched::RingOp ring) { return ring.getSlots(); });
  auto conversionOf = [](sched::AdvanceOp op) {
    return sched::ringOf(op.getRing())->getAttr(ConversionAttribute);
  };
  auto isInHead = [&](Operation *op) {
    return llvm::is_contained(headPart.operations(), op);
  };
  for (Value input : tailExtras) {
    auto held = input.getDefiningOp<sched::AdvanceOp>();
    if (!held || held->getBlock() != sequence.block())
      continue;
    auto isHeldUp = [&](sched::AdvanceOp op) {
      return held->isBeforeInBlock(op) ||
             (isInHead(op) && conversionOf(op) &&
              conversionOf(op) == conversionOf(held));
    };
    if (isInHead(held))
      sched::ringOf(held.getRing()).setSlots(3);
    else if (llvm::any_of(sequence.block()->getOps<sched::AdvanceOp>(),
                          isHeldUp))
      sched::ringOf(held.getRing()).setSlots(2);
  }
  if (layOut(launch) <= sharedBytes)
    return true;
  for (auto [ring, slots] : llvm::zip_equal(rings, before))
    ring.setSlots(slots);
  return false;
}
