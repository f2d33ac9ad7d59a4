// With no copy engine, a producer would take a whole group's registers. So the
// consumers copy for themselves. Each ring is given to one group, and in a loop
// that group starts the next step's copy as soon as it has released this step's
// slot. With one slot, it then waits for the other groups; with two it need
// not.
//
// A copy starts early if:
//  1. it, and the release of its slot, are directly in the loop's step;
//  2. where it reads from depends on the loop only through its counter.

#include "dialect/Views.h"
#include "lowering/Passes.h"
#include "lowering/Rings.h"
#include "lowering/Steps.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDPREFETCHPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {
/// The filling of one slot.
struct Fetch {
  sched::AdvanceOp advance;
  SmallVector<Operation *> ops;
  Excerpt code;
  Operation *release = nullptr;
};
} // namespace

/// The only tiles that a copy can need are the indices of gathered rows.
static bool mayRepeat(Operation *op) {
  return isa<tile::LoadOp, tile::GatherOp>(op)
             ? !tile::isWritten(op->getOperand(0))
             : isPure(op);
}

static SmallVector<Fetch, 0> fetchesOf(scf::ForOp loop, Block *step) {
  SmallVector<Fetch, 0> fetches;
  for (sched::AdvanceOp advance : step->getOps<sched::AdvanceOp>()) {
    Fetch fetch{advance, {advance}};
    for (Operation &op : *step) {
      if (ringCopiedBy(&op) == sched::ringOf(advance.getRing()))
        fetch.ops.push_back(&op);
      else if (auto arrive = dyn_cast<sched::ArriveOp>(op);
               arrive && arrive.getRing() == advance.getRing())
        fetch.release = arrive;
    }
    fetch.code = Excerpt(fetch.ops, loop, mayRepeat);
    if (fetch.ops.size() > 1 && fetch.release &&
        fetch.code.needsOnly(loop.getInductionVar()))
      fetches.push_back(fetch);
  }
  return fetches;
}

static void prefetch(scf::ForOp loop) {
  std::optional<Steps> steps = Steps::of(loop);
  SmallVector<Fetch, 0> fetches =
      steps ? fetchesOf(loop, steps->block()) : SmallVector<Fetch, 0>();
  if (fetches.empty())
    return;
  Emitter emit(loop);
  // Gives the slot and the phase.
  auto start = [&](Fetch &fetch, Value counter) {
    return emit.branch(
        steps->exists(emit, counter), fetch.advance.getResultTypes(),
        [&] {
          IRMapping values;
          values.map(loop.getInductionVar(), counter);
          fetch.code.emitWith(emit, values);
          return Values(
              values.lookup(fetch.advance.getOperation())->getResults());
        },
        [&] { return Values(2, emit.i32(0)); });
  };
  // The state is the counter, what each fetch gave, and the loop's variables.
  auto step = [&](ValueRange state) {
    IRMapping values =
        steps->begin(emit, state[0], state.take_back(loop.getNumResults()));
    Values next(state.drop_back(loop.getNumResults()));
    next[0] = steps->from(emit, emit.add(state[0], loop.getStep()));
    DenseSet<Operation *> early;
    for (auto [number, fetch] : llvm::enumerate(fetches)) {
      values.map(fetch.advance.getResults(), state.slice(1 + 2 * number, 2));
      early.insert_range(fetch.ops);
    }
    for (Operation &op : steps->block()->without_terminator()) {
      if (!early.contains(&op))
        emit.clone(op, values);
      for (auto [number, fetch] : llvm::enumerate(fetches))
        if (fetch.release == &op)
          llvm::copy(start(fetch, next[0]), &next[1 + 2 * number]);
    }
    for (Value carried : steps->results())
      next.push_back(values.lookupOrDefault(carried));
    return next;
  };
  Values initial{steps->first(emit)};
  for (Fetch &fetch : fetches)
    initial.append(start(fetch, initial.front()));
  llvm::append_range(initial, loop.getInitArgs());
  Values last = emit.loop(
      initial, [&](Values &state) { return steps->exists(emit, state[0]); },
      step);
  loop.replaceAllUsesWith(ArrayRef(last).take_back(loop.getNumResults()));
  loop.erase();
}

/// The rings go to the groups in turn.
static void dealCopies(sched::RoleOp role) {
  DenseMap<Operation *, int64_t> owners;
  role.walk([&](Operation *op) {
    sched::RingOp ring = ringCopiedBy(op);
    if (!ring)
      return;
    int64_t owner = owners.try_emplace(ring, owners.size() % role.getGroups())
                        .first->second;
    Emitter emit(op);
    emit.when(emit.eq(sched::GroupIdOp::create(emit, emit.getI32Type()), owner),
              [&] { emit.clone(*op); });
    op->erase();
  });
}

namespace {
struct SchedPrefetch : lowering::impl::SchedPrefetchPassBase<SchedPrefetch> {
  void runOnOperation() override {
    for (sched::RoleOp role : getOperation().getOps<sched::RoleOp>()) {
      role.walk(prefetch);
      if (role.getGroups() > 1)
        dealCopies(role);
    }
  }
};
} // namespace
