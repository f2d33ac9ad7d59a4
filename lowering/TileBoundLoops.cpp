// Narrows a loop that skips iterations to its first and last live one, by
// testing its condition on whole runs of iterations. So a band costs its own
// area. The iterations in between keep their test.

#include "lowering/Intervals.h"
#include "lowering/Passes.h"
#include "lowering/Skips.h"

#include "mlir/IR/Matchers.h"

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

static void bound(scf::ForOp loop, Skip skip) {
  Emitter emit(loop);
  Value begin = loop.getLowerBound(), end = loop.getUpperBound();
  auto skipped = [&](Value first, Value width) {
    return allSkipped(emit, loop, skip, first,
                      emit.add(first, emit.sub(width, 1)));
  };
  Value first =
      emit.add(begin, countSkipped(emit, emit.sub(end, begin),
                                   [&](Value n, Value width) {
                                     return skipped(emit.add(begin, n), width);
                                   }));
  Value dropped =
      countSkipped(emit, emit.sub(end, first), [&](Value n, Value width) {
        return skipped(emit.sub(emit.sub(end, n), width), width);
      });
  loop.setLowerBound(first);
  loop.setUpperBound(emit.sub(end, dropped));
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
