// Moves into a branch what only that branch needs. A mask's indices then take
// no registers, and no time, in the steps that need no mask. What is costly
// does not move into a loop, where it would be done again at every step.
//
// A load moves only into a loop's step, so that a skipped one loads nothing.

#include "dialect/Views.h"
#include "lowering/Passes.h"
#include "lowering/Skips.h"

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

static void sinkLoads(lowering::Skip skip, tile::TensorQuery &isWritten) {
  Block *step = skip.work();
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(*skip.branch->getBlock()))) {
    bool mayMove = isa<tile::LoadOp, tile::GatherOp>(op)
                       ? !isWritten(op.getOperand(0))
                       : isPure(&op);
    if (mayMove && !op.use_empty() &&
        llvm::all_of(op.getUsers(), [&](Operation *user) {
          return step->findAncestorOpInBlock(*user);
        }))
      op.moveBefore(&step->front());
  }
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
    tile::TensorQuery isWritten(tile::isWritten);
    getOperation().walk([&](scf::ForOp loop) {
      if (std::optional<lowering::Skip> skip = lowering::findSkip(loop))
        sinkLoads(*skip, isWritten);
    });
  }
};
} // namespace
