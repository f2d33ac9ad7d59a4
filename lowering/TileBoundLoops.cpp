// Narrows a loop that skips iterations to its first and last live one, by
// testing its condition on whole runs of iterations. So a band costs its own
// area. The iterations in between keep their test.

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

/// Moves out of `outer` the scalar code for `value`, as far as it is the same
/// in every iteration. It is safe to run early: a search always ends, and the
/// front end has guarded every division. Returns whether all of it moved.
static bool hoist(Value value, scf::ForOp outer,
                  const DenseSet<Operation *> &searches) {
  if (outer.isDefinedOutsideOfLoop(value))
    return true;
  Operation *op = value.getDefiningOp();
  if (!op || !isMemoryEffectFree(op) ||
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
  // What is loaded could be anything over a run, so such a test goes on one
  // iteration at a time.
  if (llvm::any_of(loop.getOps<tile::LoadOp>(), [&](tile::LoadOp load) {
        return isRepeatable(load, loop);
      })) {
    auto scan = [&](Value from, Value to, int64_t by) {
      auto goesOn = [&](Emitter::Values &at) {
        return emit
            .branch(
                emit.eq(at[0], to), emit.getI1Type(),
                [&] { return Emitter::Values{emit.truth(false)}; },
                [&] {
                  return Emitter::Values{
                      allSkipped(emit, loop, skip, at[0], at[0])};
                })
            .front();
      };
      return emit
          .loop(from, goesOn,
                [&](ValueRange at) {
                  return Emitter::Values{emit.add(at[0], by)};
                })
          .front();
    };
    stop = emit.max(stop, first);
    first = scan(first, stop, 1);
    stop = emit.add(scan(emit.sub(stop, 1), emit.sub(first, 1), -1), 1);
  }
  loop.setLowerBound(first);
  loop.setUpperBound(stop);

  DenseSet<Operation *> searches{passed.getDefiningOp(),
                                 dropped.getDefiningOp()};
  for (auto outer = loop->getParentOfType<scf::ForOp>(); outer;
       outer = outer->getParentOfType<scf::ForOp>())
    hoist(loop.getUpperBound(), outer, searches);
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
