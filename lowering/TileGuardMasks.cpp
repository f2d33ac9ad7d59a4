// Puts each mask behind a scalar test, so that a tile whose predicate is true
// everywhere pays nothing for it.

#include "lowering/Intervals.h"
#include "lowering/Passes.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEGUARDMASKSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// The mask becomes a score of -inf. A scale that is not positive would not
/// keep that, and is applied first.
static void guard(tile::SoftmaxStepOp step) {
  Emitter emit(step);
  Value scores = step.getScores(), keep = step.getKeep();
  Emitter::Values whole{scores};
  if (step.getScale())
    whole.push_back(step.getScale());
  Emitter::Values guarded = emit.branch(
      Intervals(emit).of(keep).low, ValueRange(whole).getTypes(),
      [&] { return whole; },
      [&] {
        Emitter::Values masked = whole;
        if (Value scale = step.getScale()) {
          Value isPositive = emit.createOrFold<arith::CmpFOp>(
              arith::CmpFPredicate::OGT, scale, emit.zero(scale.getType()));
          masked = emit.branch(
              isPositive, ValueRange(whole).getTypes(), [&] { return whole; },
              [&] {
                return Emitter::Values{
                    emit.binary<arith::MulFOp>(scores, scale),
                    emit.real(scale.getType(), 1)};
              });
        }
        masked[0] = emit.select(keep, masked[0],
                                emit.real(scores.getType(), -INFINITY));
        return masked;
      });
  step.getScoresMutable().assign(guarded[0]);
  if (step.getScale())
    step.getScaleMutable().assign(guarded[1]);
  step.getKeepMutable().clear();
}

static void guard(arith::SelectOp select) {
  Emitter emit(select);
  Value all = Intervals(emit).of(select.getCondition()).low;
  if (matchPattern(all, m_Constant()))
    return;
  select->replaceAllUsesWith(emit.branch(
      all, select.getType(),
      [&] { return Emitter::Values{select.getTrueValue()}; },
      [&] { return Emitter::Values(emit.clone(*select)->getResults()); }));
  select.erase();
}

/// A choice between matrices of numbers, in a loop. Others are too cheap or too
/// rare to be worth a branch.
static bool isMask(arith::SelectOp select) {
  return tile::shapeOf(select.getCondition().getType()).size() >= 2 &&
         isa<FloatType>(getElementTypeOrSelf(select.getType())) &&
         select->getParentOfType<LoopLikeOpInterface>();
}

namespace {
struct TileGuardMasks : lowering::impl::TileGuardMasksPassBase<TileGuardMasks> {
  void runOnOperation() override {
    getOperation().walk([](arith::SelectOp select) {
      if (isMask(select))
        guard(select);
    });
    getOperation().walk([](tile::SoftmaxStepOp step) {
      if (step.getKeep())
        guard(step);
    });
  }
};
} // namespace
