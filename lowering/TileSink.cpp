// Moves into a branch what only that branch needs. A mask's indices then take
// no registers, and no time, in the steps that need no mask. What is costly
// does not move into a loop, where it would be done again at every step.

#include "lowering/Passes.h"

#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/ControlFlowSinkUtils.h"

using namespace mlir;
using namespace attile;

namespace attile::lowering {
#define GEN_PASS_DEF_TILESINKPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

static bool isCostly(Operation *op) {
  if (op->getNumRegions() ||
      isa<arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp,
          arith::CeilDivSIOp, arith::RemSIOp, arith::RemUIOp>(op))
    return true;
  return !isa<tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp,
              tile::TransposeOp>(op) &&
         llvm::any_of(op->getResultTypes(), [](Type type) {
           return isa<FloatType>(getElementTypeOrSelf(type));
         });
}

namespace {
struct TileSink : lowering::impl::TileSinkPassBase<TileSink> {
  void runOnOperation() override {
    auto &dominance = getAnalysis<DominanceInfo>();
    getOperation().walk([&](scf::IfOp branch) {
      auto loop = branch->getParentOfType<LoopLikeOpInterface>();
      controlFlowSink(
          branch->getRegions(), dominance,
          [&](Operation *op, Region *) {
            return isMemoryEffectFree(op) &&
                   (!loop || loop->isAncestor(op) || !isCostly(op));
          },
          [](Operation *op, Region *side) {
            op->moveBefore(&side->front(), side->front().begin());
          });
    });
  }
};
} // namespace
