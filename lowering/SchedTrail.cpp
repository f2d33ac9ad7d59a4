// A dot whose operand is written by all the groups makes each wait for the
// slowest, so they run in step and leave the tensor cores idle together. If
// that dot ends a loop's step, this pass lets it trail into the next one, when
// its operand has long been ready. It is started before that step's last dots,
// and what uses its result runs beside them.
//
// If an earlier dot of the step has already waited for that operand, trailing
// saves no wait. The dot then only moves up to the same place in its own step.
//
// A dot can trail if:
//  1. it is the last of its step, which has none inside control flow, and waits
//     for a ring that the groups write;
//  2. nothing from it to the end of the step is carried, and nothing there
//     waits, or touches a tensor other than to add to it;
//  3. its other operand is not copied anew at each step;
//  4. shared memory has room for a second slot of that ring.

#include "lowering/Passes.h"
#include "lowering/Rings.h"
#include "lowering/Steps.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDTRAILPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {
class Trail {
public:
  static std::optional<Trail> of(scf::ForOp loop);
  void apply(int64_t sharedBytes);

private:
  SmallVector<Operation *> latePublication();
  /// The state is the loop's variables, and then the inputs of what trails.
  Values emitStep(Emitter &emit, Value counter, ValueRange state, bool owes);
  IRMapping inputsIn(ValueRange state);

  scf::ForOp loop;
  Steps steps;
  sched::RingOp ring;
  sched::DotOp dot;
  /// What trails, and its last operation that belongs to the dot.
  Excerpt late;
  Operation *endOfDot = nullptr;
  /// The dot starts before this operation of the next step.
  Operation *place = nullptr;
};
} // namespace

static bool mayTrail(Operation *op) {
  if (auto copy = dyn_cast<sched::CopyOutOp>(op))
    return copy.getAdd();
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return store.getAdd();
  return isPure(op) ||
         isa<sched::CopyWaitOp, sched::WriteOp, sched::FenceOp>(op);
}

std::optional<Trail> Trail::of(scf::ForOp loop) {
  std::optional<Steps> steps = Steps::of(loop);
  if (!steps || loop->getParentOfType<sched::RoleOp>().getGroups() < 2)
    return std::nullopt;
  auto dots = llvm::to_vector(steps->block()->getOps<sched::DotOp>());
  if (dots.size() < 2 || dots.back().getAcc() || steps->hasNestedDots())
    return std::nullopt;
  Trail trail;
  trail.loop = loop;
  trail.steps = *steps;
  trail.dot = dots.back();
  SmallVector<Operation *> ops = withProtocol(dots.back());
  trail.endOfDot = ops.back();
  auto isRelease = llvm::IsaPred<sched::ArriveOp>;
  if (llvm::count_if(ops, isRelease) != 1)
    return std::nullopt;
  trail.ring = sched::ringOf(cast<sched::ArriveOp>(ops.back()).getRing());
  Operation *yield = steps->block()->getTerminator();
  for (Operation *op = ops.back()->getNextNode(); op != yield;
       op = op->getNextNode()) {
    if (!mayTrail(op))
      return std::nullopt;
    ops.push_back(op);
  }
  if (sched::isSupplied(trail.ring) ||
      llvm::any_of(steps->results(), [&](Value carried) {
        return llvm::is_contained(ops, carried.getDefiningOp());
      }))
    return std::nullopt;
  trail.late = Excerpt(ops, loop, isCheapScalar);

  // It goes before the dots that follow the last one to start a sum.
  auto isAfterPublishing = [&](sched::DotOp dot) {
    return llvm::none_of(steps->block()->getOps<sched::ArriveOp>(),
                         [&](sched::ArriveOp arrive) {
                           return arrive.getRing() == trail.ring &&
                                  arrive.getBarrier() == sched::Barrier::Full &&
                                  dot->isBeforeInBlock(arrive);
                         });
  };
  trail.place = ops.front();
  for (sched::DotOp dot : llvm::reverse(ArrayRef(dots).drop_back())) {
    if (!dot.getAcc() || !isAfterPublishing(dot))
      break;
    trail.place = withProtocol(dot).front();
  }
  return trail;
}

IRMapping Trail::inputsIn(ValueRange state) {
  IRMapping values;
  values.map(late.inputs(), state.drop_front(loop.getNumResults()));
  return values;
}

/// A fence is slow. So if what trails has one, the step does without the one
/// that publishes its part of the operand, which only the next step needs.
/// Returns that fence and the arrivals after it, if they can wait.
SmallVector<Operation *> Trail::latePublication() {
  if (llvm::count_if(late.operations(), llvm::IsaPred<sched::FenceOp>) != 1)
    return {};
  auto isLate = [&](Operation *op) {
    return llvm::is_contained(late.operations(), op);
  };
  auto isSupplied = [](Value operand) {
    auto window = operand.getDefiningOp<sched::WindowOp>();
    return !window || sched::isSupplied(sched::ringOf(window.getRing()));
  };
  Operation *op = endOfDot;
  while (
      op &&
      (isLate(op) || isPure(op) || isa<sched::DotWaitOp, sched::ArriveOp>(op) ||
       (isa<sched::DotOp>(op) && llvm::all_of(op->getOperands(), isSupplied))))
    op = op->getPrevNode();
  if (!isa_and_present<sched::FenceOp>(op))
    return {};
  SmallVector<Operation *> ops{op};
  for (op = op->getNextNode(); isa<sched::ArriveOp>(op) || isPure(op);
       op = op->getNextNode()) {
    auto arrive = dyn_cast<sched::ArriveOp>(op);
    if (!arrive)
      continue;
    // The copy of a whole tile should not be kept waiting.
    if (arrive.getRing() != ring->getResult(0) &&
        arrive.getRing().getType().getShape().size() > 1)
      return {};
    ops.push_back(op);
  }
  return ops;
}

Values Trail::emitStep(Emitter &emit, Value counter, ValueRange state,
                       bool owes) {
  IRMapping values =
      steps.begin(emit, counter, state.take_front(loop.getNumResults()));
  IRMapping owed = inputsIn(state);
  ArrayRef<Operation *> rest =
      owes ? late.operations() : ArrayRef<Operation *>();
  auto emitOwedThrough = [&](Operation *last) {
    for (Operation *op = nullptr; op != last && !rest.empty();)
      emit.clone(*(op = rest.consume_front()), owed);
  };
  SmallVector<Operation *> publication;
  if (owes)
    publication = latePublication();
  for (Operation &op : steps.block()->without_terminator()) {
    if (llvm::is_contained(publication, &op))
      continue;
    if (&op == place)
      emitOwedThrough(endOfDot);
    if (isCheapScalar(&op) ? op.isBeforeInBlock(endOfDot)
                           : !llvm::is_contained(late.operations(), &op))
      emit.clone(op, values);
  }
  if (!publication.empty()) {
    emitOwedThrough(*llvm::find_if(rest, llvm::IsaPred<sched::FenceOp>));
    for (Operation *arrival : llvm::drop_begin(publication))
      emit.clone(*arrival, values);
  }
  emitOwedThrough(late.operations().back());

  Values next = steps.results();
  llvm::append_range(next, late.inputs());
  for (Value &value : next)
    value = values.lookupOrDefault(value);
  return next;
}

void Trail::apply(int64_t sharedBytes) {
  for (sched::WaitOp wait :
       llvm::to_vector(steps.block()->getOps<sched::WaitOp>())) {
    if (wait.getRing() != ring || wait.getBarrier() != sched::Barrier::Full ||
        llvm::is_contained(late.operations(), wait))
      continue;
    if (wait == place)
      place = place->getNextNode();
    if (wait->isBeforeInBlock(place))
      moveUp(dot.getOperation(), place);
    else
      moveUp({wait, dot}, place);
    return;
  }
  // A step writes its slot before it releases the one before.
  if (!deepen(ring, 2, sharedBytes))
    return;
  Emitter emit(loop);
  Value first = steps.first(emit);
  auto run = [&] {
    Values state = steps.after(emit, first,
                               emitStep(emit, first, loop.getInitArgs(), false),
                               [&](Value counter, ValueRange before) {
                                 return emitStep(emit, counter, before, true);
                               });
    IRMapping owed = inputsIn(state);
    late.emitWith(emit, owed);
    state.truncate(loop.getNumResults());
    return state;
  };
  loop.replaceAllUsesWith(
      emit.branch(steps.exists(emit, first), loop.getResultTypes(), run,
                  [&] { return Values(loop.getInitArgs()); }));
  loop.erase();
}

namespace {
struct SchedTrail : lowering::impl::SchedTrailPassBase<SchedTrail> {
  using Base::Base;

  void runOnOperation() override {
    for (sched::RoleOp role : getOperation().getOps<sched::RoleOp>())
      role.walk([&](scf::ForOp loop) {
        if (std::optional<Trail> trail = Trail::of(loop))
          trail->apply(sharedBytes);
      });
  }
};
} // namespace
