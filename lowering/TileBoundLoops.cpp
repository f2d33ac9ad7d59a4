// Narrows a loop that skips iterations to its first and last live one, by
// testing its condition on whole runs of iterations. So a band costs its own
// area. The iterations in between keep their test, unless it is of a mask that
// has no gaps.

#include "dialect/Scans.h"
#include "lowering/Gaps.h"
#include "lowering/Intervals.h"
#include "lowering/Passes.h"
#include "lowering/Skips.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEBOUNDLOOPSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Emits the test that the iterations from `first` to `last` are all skipped.
static Value allSkipped(Emitter &emit, scf::ForOp loop, Skip skip, Value first,
                        Value last) {
  Interval condition =
      Intervals(emit, loop, first, last).of(skip.branch.getCondition());
  return skip.when ? condition.low : emit.negate(condition.high);
}

/// Emits a search for how many of `total` iterations are skipped before the
/// first live one. `skipped(n, width)` tests the `width` that follow `n`.
///
/// The first probe is one iteration, which is usually live. After that the
/// width halves at every probe. The search ends only at a single iteration that
/// fails the test, so a test that is vague on wide runs costs time and nothing
/// else.
static Value countSkipped(Emitter &emit, Value total,
                          function_ref<Value(Value, Value)> skipped) {
  return emit
      .loop(
          {emit.zero(total.getType()), emit.like(total, 1)},
          [&](Emitter::Values &state) {
            state[1] = emit.min(state[1], emit.sub(total, state[0]));
            return emit.gt(state[1], 0);
          },
          [&](ValueRange state) -> Emitter::Values {
            Value count = state[0], width = state[1];
            Value proven = skipped(count, width);
            Value span = emit.select(emit.eq(count, 0), total, width);
            Value half = emit.div(span, 2);
            return {
                emit.select(proven, emit.add(count, width), count),
                emit.select(proven, emit.sub(span, half), emit.div(width, 2))};
          })
      .front();
}

/// The same, one iteration at a time.
static Value scanSkipped(Emitter &emit, Value total,
                         function_ref<Value(Value)> skipped) {
  auto goesOn = [&](Emitter::Values &n) {
    return emit
        .branch(
            emit.within(n[0], total), emit.getI1Type(),
            [&] { return Emitter::Values{skipped(n[0])}; },
            [&] { return Emitter::Values{emit.truth(false)}; })
        .front();
  };
  Value count = emit.loop(emit.zero(total.getType()), goesOn,
                          [&](ValueRange n) {
                            return Emitter::Values{emit.add(n[0], 1)};
                          })
                    .front();
  count.getDefiningOp()->setAttr(tile::ScanAttribute, emit.getUnitAttr());
  return count;
}

/// Moves out of `outer` the scalar code for `value`, as far as it is the same
/// in every iteration. It is safe to run early: a search always ends, and the
/// front end has guarded every division. Returns whether all of it moved.
static bool hoist(Value value, scf::ForOp outer,
                  const DenseSet<Operation *> &searches) {
  if (outer.isDefinedOutsideOfLoop(value))
    return true;
  Operation *op = value.getDefiningOp();
  if (!op || !(isMemoryEffectFree(op) || searches.contains(op)) ||
      isa<RankedTensorType>(value.getType()) ||
      (op->getNumRegions() && !searches.contains(op)))
    return false;
  SetVector<Value> used(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), used);
  if (!llvm::all_of(
          used, [&](Value operand) { return hoist(operand, outer, searches); }))
    return false;
  op->moveBefore(outer);
  return true;
}

static void bound(scf::ForOp loop, Skip skip) {
  Emitter emit(loop);
  Value begin = loop.getLowerBound(), end = loop.getUpperBound();
  auto skipped = [&](Value first, Value width) {
    return allSkipped(emit, loop, skip, first,
                      emit.add(first, emit.sub(width, 1)));
  };
  Value passed =
      countSkipped(emit, emit.sub(end, begin), [&](Value n, Value width) {
        return skipped(emit.add(begin, n), width);
      });
  Value first = emit.add(begin, passed);
  Value dropped =
      countSkipped(emit, emit.sub(end, first), [&](Value n, Value width) {
        return skipped(emit.sub(emit.sub(end, n), width), width);
      });
  Value stop = emit.sub(end, dropped);
  DenseSet<Operation *> searches{passed.getDefiningOp(),
                                 dropped.getDefiningOp()};
  SmallVector<Operation *> scans;
  // What is loaded could be anything over a run, so such a test goes on one
  // iteration at a time.
  if (llvm::any_of(loop.getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
        return isRepeatable(load, loop);
      })) {
    // Its loads may leave the loop around this one, if that has a step to make
    // them.
    auto outer = dyn_cast<scf::ForOp>(loop->getParentOp());
    auto scan = [&](function_ref<Value(Value)> iteration) {
      Value total = emit.sub(stop, first);
      if (outer)
        total = emit.select(
            emit.lt(outer.getLowerBound(), outer.getUpperBound()), total, 0);
      Value count = scanSkipped(emit, total, [&](Value n) {
        Value at = iteration(n);
        return allSkipped(emit, loop, skip, at, at);
      });
      scans.push_back(count.getDefiningOp());
      return count;
    };
    stop = emit.max(stop, first);
    first = emit.add(first, scan([&](Value n) { return emit.add(first, n); }));
    stop = emit.sub(
        stop, scan([&](Value n) { return emit.sub(emit.sub(stop, n), 1); }));
  }
  loop.setLowerBound(first);
  loop.setUpperBound(stop);
  if (auto hidden = skip.branch.getCondition().getDefiningOp<tile::HiddenOp>();
      hidden && skip.when && !mayHaveGaps(hidden.getKeep(), loop))
    skip.branch.getConditionMutable().assign(emit.truth(false));

  for (auto outer = loop->getParentOfType<scf::ForOp>(); outer;
       outer = outer->getParentOfType<scf::ForOp>()) {
    DenseSet<Operation *> movable = searches;
    if (outer == loop->getParentOp())
      movable.insert_range(scans);
    hoist(loop.getUpperBound(), outer, movable);
  }
}

namespace {
struct TileBoundLoops : lowering::impl::TileBoundLoopsPassBase<TileBoundLoops> {
  void runOnOperation() override {
    getOperation().walk([](scf::ForOp loop) {
      std::optional<Skip> skip = findSkip(loop);
      if (skip && matchPattern(loop.getStep(), m_One()))
        bound(loop, *skip);
    });
  }
};
} // namespace
