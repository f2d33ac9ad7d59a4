// Rotates each loop that Rotation.h accepts. Where the rings have no room for
// that, the groups only take turns.
//
// The rotation goes on from one grid point to the next, if it can: a point's
// last tail is issued with the next point's first head, and its epilogue
// follows them. So the tensor cores do not drain between points. For that:
//  1. the loop is directly in the loop over points, and has all its dots;
//  2. neither the tail nor the epilogue reads a buffer from before the loop,
//     which the next point may need to fill;
//  3. the epilogue waits for no copy, which the producer would start only after
//     those that the next head is waiting for;
//  4. every copied tile has room for a second slot. Otherwise the next head
//     would wait for a copy that could have run beside the epilogue.

#include "lowering/Passes.h"
#include "lowering/Rings.h"
#include "lowering/Rotation.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using Values = Emitter::Values;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDROTATEPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

static void rotateAlone(scf::ForOp loop, const Rotation &parts) {
  Emitter emit(loop);
  Value first = parts.steps().first(emit);
  loop.replaceAllUsesWith(emit.branch(
      parts.steps().exists(emit, first), loop.getResultTypes(),
      [&] {
        return parts.tail(emit,
                          parts.finish(emit, first, parts.head(emit, first)));
      },
      [&] { return Values(loop.getInitArgs()); }));
  loop.erase();
}

namespace {
/// The loop over points, around a loop whose rotation crosses them.
class Join {
public:
  static std::optional<Join> of(scf::ForOp loop);
  void rotate(const Rotation &parts);

private:
  /// What one point leaves to the next.
  struct Debt {
    Value hasEpilogue, hasTail;
    Values state, inputs;

    Values flatten() const {
      Values all{hasEpilogue, hasTail};
      all.append(state);
      all.append(inputs);
      return all;
    }
  };

  Debt debtOf(ValueRange all) const;
  Values settleTail(Emitter &emit, const Rotation &parts, const Debt &debt);
  void settleEpilogue(Emitter &emit, const Debt &debt, ValueRange variables);
  Debt emitPoint(Emitter &emit, const Rotation &parts, const Debt &debt);

  scf::WhileOp points;
  scf::ForOp loop;
  /// The releases that follow the loop. They stay with their own point.
  SmallVector<Operation *> releases;
  SmallVector<Operation *> after;
  Excerpt epilogue;
  Values inputs;
};
} // namespace

std::optional<Join> Join::of(scf::ForOp loop) {
  Join join;
  join.loop = loop;
  join.points = dyn_cast<scf::WhileOp>(loop->getParentOp());
  if (!join.points || !isa<sched::RoleOp>(join.points->getParentOp()) ||
      !join.points.getInits().empty())
    return std::nullopt;
  Operation *op = loop->getNextNode();
  for (; isa<sched::ArriveOp>(op); op = op->getNextNode())
    join.releases.push_back(op);
  for (; !isa<scf::YieldOp>(op); op = op->getNextNode())
    join.after.push_back(op);
  join.epilogue = Excerpt(join.after, join.points, isPure);
  for (Value input : join.epilogue.inputs())
    if (input.getDefiningOp() != loop)
      join.inputs.push_back(input);

  bool isLegal = llvm::none_of(join.inputs, [](Value input) {
    return input.getDefiningOp<sched::AdvanceOp>() != nullptr;
  });
  join.points.walk([&](sched::DotOp dot) { isLegal &= loop->isAncestor(dot); });
  for (Operation *late : join.after)
    late->walk([&](sched::WaitOp wait) {
      isLegal &= !sched::isSupplied(sched::ringOf(wait.getRing()));
    });
  return isLegal ? std::optional(join) : std::nullopt;
}

Join::Debt Join::debtOf(ValueRange all) const {
  return {all[0], all[1], Values(all.drop_front(2).drop_back(inputs.size())),
          Values(all.take_back(inputs.size()))};
}

Values Join::settleTail(Emitter &emit, const Rotation &parts,
                        const Debt &debt) {
  return emit.branch(
      debt.hasTail, loop.getResultTypes(),
      [&] { return parts.tail(emit, debt.state); },
      [&] { return parts.variables(debt.state); });
}

void Join::settleEpilogue(Emitter &emit, const Debt &debt,
                          ValueRange variables) {
  emit.when(debt.hasEpilogue, [&] {
    IRMapping values;
    values.map(loop.getResults(), variables);
    values.map(inputs, debt.inputs);
    epilogue.emitWith(emit, values);
  });
}

/// Emits what follows a point's prologue.
Join::Debt Join::emitPoint(Emitter &emit, const Rotation &parts,
                           const Debt &debt) {
  Value first = parts.steps().first(emit);
  Value hasSteps = parts.steps().exists(emit, first);
  SmallVector<Type> types = parts.headTypes();
  size_t headCount = types.size();
  auto joined = [](Values headed, const Values &variables) {
    headed.append(variables);
    return headed;
  };
  auto together = [&] {
    Values state = debt.state;
    Values headed = parts.head(emit, first, &state);
    return joined(headed, state);
  };
  auto apart = [&] {
    Values variables = settleTail(emit, parts, debt);
    return joined(emit.branch(
                      hasSteps, parts.headTypes(),
                      [&] { return parts.head(emit, first); },
                      [&] {
                        return llvm::map_to_vector(
                            parts.headTypes(),
                            [&](Type type) { return emit.zero(type); });
                      }),
                  variables);
  };
  llvm::append_range(types, loop.getResultTypes());
  Values results =
      emit.branch(emit.both(hasSteps, debt.hasTail), types, together, apart);
  settleEpilogue(emit, debt, ArrayRef(results).drop_front(headCount));
  Values state = emit.branch(
      hasSteps, parts.stateTypes(),
      [&] {
        return parts.finish(emit, first,
                            ArrayRef(results).take_front(headCount));
      },
      [&] { return parts.idleState(emit); });
  for (Operation *release : releases)
    emit.clone(*release);
  return {emit.truth(true), hasSteps, state, inputs};
}

void Join::rotate(const Rotation &parts) {
  Emitter emit(points);
  Debt none{emit.truth(false), emit.truth(false), {}, {}};
  for (Type type : parts.stateTypes())
    none.state.push_back(emit.zero(type));
  for (Value input : inputs)
    none.inputs.push_back(emit.zero(input.getType()));
  Values initial = none.flatten();
  SmallVector<Type> types(ValueRange(initial).getTypes());
  SmallVector<Location> locations(types.size(), emit.getLoc());

  // The same loop, which also carries the debt.
  SmallVector<Type> resultTypes(points.getResultTypes());
  resultTypes.append(types);
  auto carrying = scf::WhileOp::create(emit, resultTypes, initial);
  carrying.getBefore().takeBody(points.getBefore());
  carrying.getAfter().takeBody(points.getAfter());
  points.erase();
  carrying.getConditionOp().getArgsMutable().append(
      Values(carrying.getBeforeBody()->addArguments(types, locations)));
  Debt debt =
      debtOf(Values(carrying.getAfterBody()->addArguments(types, locations)));

  emit.setInsertionPoint(loop);
  carrying.getYieldOp()->setOperands(emitPoint(emit, parts, debt).flatten());
  emit.setInsertionPointAfter(carrying);
  debt = debtOf(carrying.getResults().take_back(types.size()));
  settleEpilogue(emit, debt, settleTail(emit, parts, debt));

  releases.append(after);
  for (Operation *op : llvm::reverse(releases))
    op->erase();
  loop.erase();
}

static bool hasRoomForTwoPoints(tile::LaunchOp launch, int64_t sharedBytes) {
  int64_t bytes = layOut(launch);
  for (sched::RingOp ring : launch.getOps<sched::RingOp>())
    if (sched::isFetchedInto(ring) && ring.getSlots() == 1)
      bytes += sched::slotBytes(ring.getType()) + sched::barrierBytes(ring);
  return bytes <= sharedBytes;
}

namespace {
struct SchedRotate : lowering::impl::SchedRotatePassBase<SchedRotate> {
  using Base::Base;

  void runOnOperation() override {
    for (sched::RoleOp role : getOperation().getOps<sched::RoleOp>()) {
      SmallVector<scf::ForOp> loops;
      role.walk([&](scf::ForOp loop) { loops.push_back(loop); });
      bool hasTurns = false;
      for (scf::ForOp loop : loops) {
        std::optional<Rotation> parts = Rotation::of(loop);
        if (!parts)
          continue;
        hasTurns = true;
        if (!parts->deepenRings(sharedBytes)) {
          parts->stagger();
          continue;
        }
        std::optional<Join> join = Join::of(loop);
        if (!join || !parts->isTailSelfContained() ||
            !hasRoomForTwoPoints(getOperation(), sharedBytes)) {
          rotateAlone(loop, *parts);
          continue;
        }
        join->rotate(*parts);
        break;
      }
      if (hasTurns)
        giveFirstTurn(role);
    }
  }
};
} // namespace
