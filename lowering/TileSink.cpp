// Moves into a branch what only that branch needs. A mask's indices then take
// no registers, and no time, in the steps that need no mask. What is costly
// does not move into a loop, where it would be done again at every step.
//
// A mask or a matrix of indices that several branches need is made again in
// each. Otherwise every step would make it, and need registers to keep it.
//
// A load moves only into a loop's step, so that a skipped one loads nothing. A
// matrix that is gathered for a mask moves with the mask.

#include "dialect/Views.h"
#include "lowering/Passes.h"
#include "lowering/RowGathers.h"
#include "lowering/Skips.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/ControlFlowSinkUtils.h"

#include "llvm/ADT/MapVector.h"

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

/// Whether `op` may be a step in making a mask.
static bool isStep(Operation *op) {
  return op && op->getNumResults() == 1 &&
         isa<RankedTensorType>(op->getResultTypes().front()) &&
         getElementTypeOrSelf(op->getResult(0)).isInteger() &&
         (op->hasTrait<OpTrait::Elementwise>() ||
          isa<tile::IotaOp, tile::SplatOp, tile::BroadcastOp, tile::ReshapeOp,
              tile::TransposeOp>(op));
}

/// The operations that make `mask` from scalars, rows and columns, in order.
/// Nothing if it needs another matrix, or takes long to make.
static SetVector<Operation *> recipeOf(Operation *mask) {
  constexpr size_t Long = 96;
  SetVector<Operation *> steps;
  steps.insert(mask);
  for (size_t next = 0; next < steps.size(); ++next) {
    for (Value operand : steps[next]->getOperands()) {
      if (isStep(operand.getDefiningOp()))
        steps.insert(operand.getDefiningOp());
      else if (tile::isMatrix(operand.getType()) &&
               !operand.getDefiningOp<arith::ConstantOp>())
        return {};
    }
    if (steps.size() > Long)
      return {};
  }
  return topologicalSort(steps);
}

static void remakeInBranches(Operation *mask) {
  constexpr size_t ManySides = 8;
  llvm::MapVector<Region *, SmallVector<OpOperand *>> sides;
  for (OpOperand &use : mask->getUses()) {
    Region *side = use.getOwner()->getParentRegion();
    if (!isa<scf::IfOp>(side->getParentOp()) || side == mask->getParentRegion())
      return;
    sides[side].push_back(&use);
  }
  if (sides.size() < 2 || sides.size() > ManySides)
    return;
  SetVector<Operation *> steps = recipeOf(mask);
  if (steps.empty())
    return;
  for (auto &[side, uses] : sides) {
    OpBuilder builder(side);
    IRMapping clones;
    for (Operation *step : steps)
      builder.clone(*step, clones);
    for (OpOperand *use : uses)
      use->set(clones.lookup(use->get()));
  }
}

namespace {
struct TileSink : lowering::impl::TileSinkPassBase<TileSink> {
  void sink(tile::TensorQuery &isWritten) {
    auto &dominance = getAnalysis<DominanceInfo>();
    getOperation().walk([&](scf::IfOp branch) {
      auto loop = branch->getParentOfType<LoopLikeOpInterface>();
      controlFlowSink(
          branch->getRegions(), dominance,
          [&](Operation *op, Region *) {
            if (auto gather = dyn_cast<tile::GatherOp>(op))
              return loop && loop->isAncestor(op) &&
                     tile::isMatrix(gather.getType()) &&
                     gather.getType().getElementType().isInteger() &&
                     !isWritten(gather.getView()) &&
                     !lowering::gathersRows(gather);
            return isMemoryEffectFree(op) &&
                   (!loop || loop->isAncestor(op) || !isCostly(op));
          },
          [](Operation *op, Region *side) {
            op->moveBefore(&side->front(), side->front().begin());
          });
    });
  }

  void runOnOperation() override {
    tile::TensorQuery isWritten(tile::isWritten);
    // This shows which masks only branches need.
    sink(isWritten);
    SmallVector<Operation *> tiles;
    getOperation().walk([&](Operation *op) {
      if (isStep(op))
        tiles.push_back(op);
    });
    for (Operation *op : llvm::reverse(tiles)) {
      if (tile::isMatrix(op->getResult(0).getType()))
        remakeInBranches(op);
      if (op->use_empty())
        op->erase();
    }

    sink(isWritten);
    getOperation().walk([&](scf::ForOp loop) {
      if (std::optional<lowering::Skip> skip = lowering::findSkip(loop))
        sinkLoads(*skip, isWritten);
    });
  }
};
} // namespace
