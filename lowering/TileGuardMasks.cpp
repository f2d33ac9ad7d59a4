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

/// The same products, to the bit, with a scale that keeps a score of -inf.
static Emitter::Values withPositiveScale(Emitter &emit, Value scores,
                                         Value scale) {
  auto is = [&](arith::CmpFPredicate predicate) {
    return emit.createOrFold<arith::CmpFOp>(predicate, scale,
                                            emit.zero(scale.getType()));
  };
  return emit.branch(
      is(arith::CmpFPredicate::OGT), {scores.getType(), scale.getType()},
      [&] { return Emitter::Values{scores, scale}; },
      [&] {
        Value isNegative = is(arith::CmpFPredicate::OLT);
        Value factor =
            emit.select(isNegative, emit.real(scale.getType(), -1), scale);
        Value rest =
            emit.select(isNegative, emit.createOrFold<arith::NegFOp>(scale),
                        emit.real(scale.getType(), 1));
        return Emitter::Values{emit.binary<arith::MulFOp>(scores, factor),
                               rest};
      });
}

/// The mask becomes a score of -inf.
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
        Emitter::Values masked =
            step.getScale() ? withPositiveScale(emit, scores, step.getScale())
                            : whole;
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
