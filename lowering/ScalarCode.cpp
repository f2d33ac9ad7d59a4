#include "lowering/ScalarCode.h"

#include "dialect/Views.h"
#include "lowering/Emitter.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

/// How many low bits of `index` are surely zero.
static unsigned trailingZeros(Value index, unsigned depth) {
  if (APInt constant; matchPattern(index, m_ConstantInt(&constant)))
    return constant.countr_zero();
  Operation *op = index.getDefiningOp();
  if (!op || depth == 0)
    return 0;
  auto operand = [&](unsigned number) {
    return trailingZeros(op->getOperand(number), depth - 1);
  };
  if (isa<arith::MulIOp>(op))
    return operand(0) + operand(1);
  if (isa<arith::AddIOp, arith::SubIOp, arith::MinSIOp, arith::MaxSIOp>(op))
    return std::min(operand(0), operand(1));
  if (isa<arith::SelectOp>(op))
    return std::min(operand(1), operand(2));
  if (isa<arith::ExtSIOp, arith::TruncIOp>(op))
    return operand(0);
  return 0;
}

bool lowering::isMultipleOf(Value index, int64_t factor) {
  return trailingZeros(index, /*depth=*/8) >= llvm::Log2_64(factor);
}

/// The operands that decide which regions of `op` run, and how often.
static SmallVector<Value> controlOf(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return {loop.getLowerBound(), loop.getUpperBound(), loop.getStep()};
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return {loop.getConditionOp().getCondition()};
  return op->getOperands();
}

/// The operands that flow to `value`, a result or an argument of control flow.
static SmallVector<OpOperand *> sourcesOf(Value value) {
  auto result = dyn_cast<OpResult>(value);
  Block *block = value.getParentBlock();
  Operation *op = result ? result.getOwner() : block->getParentOp();
  unsigned index = result ? result.getResultNumber()
                          : cast<BlockArgument>(value).getArgNumber();
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return {&branch.thenYield()->getOpOperand(index),
            &branch.elseYield()->getOpOperand(index)};
  if (auto loop = dyn_cast<scf::ForOp>(op);
      loop && value != loop.getInductionVar()) {
    index -= result ? 0 : 1;
    return {&loop.getInitArgsMutable()[index],
            &loop.getBody()->getTerminator()->getOpOperand(index)};
  }
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    if (block == loop.getBeforeBody())
      return {&op->getOpOperand(index),
              &loop.getYieldOp()->getOpOperand(index)};
    return {&loop.getConditionOp().getArgsMutable()[index]};
  }
  return {};
}

ScalarCode::ScalarCode(tile::GridOp grid) : grid(grid) {
  size_t before = 0;
  do {
    before = unknown.size();
    grid.getBody()->walk<WalkOrder::PreOrder>(
        [&](Operation *op) { visit(op); });
  } while (before != unknown.size());
}

bool ScalarCode::isKnown(Value value) const {
  return !isa<RankedTensorType>(value.getType()) && !unknown.contains(value);
}

bool ScalarCode::hasKnownControl(Operation *op) const {
  return llvm::all_of(controlOf(op),
                      [&](Value value) { return isKnown(value); });
}

bool ScalarCode::reaches(Operation *op) const {
  for (op = op->getParentOp(); op != grid; op = op->getParentOp())
    if (!hasKnownControl(op))
      return false;
  return true;
}

void ScalarCode::visit(Operation *op) {
  SmallVector<Value> defined(op->getResults());
  for (Region &region : op->getRegions())
    llvm::append_range(defined, region.getArguments());
  auto load = dyn_cast<tile::LoadOp>(op);
  bool known = hasKnownControl(op) && !isa<sched::GatherOp>(op) &&
               !(load && isWritten(load.getView()));
  for (Value value : defined)
    if (!known || !llvm::all_of(sourcesOf(value), [&](OpOperand *source) {
          return isKnown(source->get());
        }))
      unknown.insert(value);
}

void lowering::keepOnly(Block &block, function_ref<bool(Operation *)> isRoot) {
  DenseSet<Operation *> liveOps;
  DenseSet<Value> liveValues;
  DenseSet<OpOperand *> liveFlows;
  SmallVector<Value> pending;
  auto need = [&](Operation *op) {
    for (; block.findAncestorOpInBlock(*op) && liveOps.insert(op).second;
         op = op->getParentOp())
      llvm::append_range(pending, controlOf(op));
  };
  block.walk([&](Operation *op) {
    if (isRoot(op))
      need(op);
  });
  while (!pending.empty()) {
    Value value = pending.pop_back_val();
    Operation *op = value.getDefiningOp();
    op = op ? op : value.getParentBlock()->getParentOp();
    if (!block.findAncestorOpInBlock(*op) || !liveValues.insert(value).second)
      continue;
    need(op);
    for (OpOperand *source : sourcesOf(value)) {
      liveFlows.insert(source);
      pending.push_back(source->get());
    }
  }

  SmallVector<Operation *> dead;
  block.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->hasTrait<OpTrait::IsTerminator>())
      return WalkResult::advance();
    if (!liveOps.contains(op)) {
      dead.push_back(op);
      return WalkResult::skip();
    }
    SmallVector<Value> carried(op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(carried, region.getArguments());
    Emitter emit(op);
    for (Value value : carried)
      for (OpOperand *source : sourcesOf(value))
        if (liveFlows.insert(source).second)
          source->set(emit.zero(value.getType()));
    return WalkResult::advance();
  });
  for (Operation *op : llvm::reverse(dead))
    op->erase();
}
