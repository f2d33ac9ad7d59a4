// Marks what has an effect and all that it needs, and erases the rest.

#include "frontend/Emitter.h"

using namespace mlir;

namespace attile::frontend {
namespace {
class Liveness {
public:
  explicit Liveness(Operation *root);
  void sweep(Block &block);

private:
  void mark(Operation *op);
  void mark(Value value) {
    if (values.insert(value).second)
      pending.push_back(value);
  }
  void follow(Value value);
  void dropResults(Operation *op);

  Operation *root;
  DenseSet<Operation *> operations;
  DenseSet<Value> values;
  SmallVector<Value> pending;
};
} // namespace

/// Whether each result of `op` lives or dies by itself.
static bool isSeparable(Operation *op) {
  return isa<scf::IfOp, scf::ForOp>(op);
}

void Liveness::mark(Operation *op) {
  for (; op != root && operations.insert(op).second; op = op->getParentOp()) {
    auto loop = dyn_cast<scf::ForOp>(op);
    for (Value operand :
         op->getOperands().drop_back(loop ? loop.getNumResults() : 0))
      mark(operand);
  }
}

void Liveness::follow(Value value) {
  if (auto argument = dyn_cast<BlockArgument>(value)) {
    auto loop = dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp());
    if (loop && argument != loop.getInductionVar())
      mark(loop.getTiedLoopResult(argument));
    return;
  }
  Operation *op = value.getDefiningOp();
  mark(op);
  if (!isSeparable(op))
    return;
  unsigned index = cast<OpResult>(value).getResultNumber();
  for (Region &region : op->getRegions())
    mark(region.front().getTerminator()->getOperand(index));
  if (auto loop = dyn_cast<scf::ForOp>(op))
    mark(loop.getInitArgs()[index]);
}

Liveness::Liveness(Operation *root) : root(root) {
  root->walk([&](Operation *op) {
    bool observable = op->hasTrait<OpTrait::IsTerminator>()
                          ? !isSeparable(op->getParentOp())
                          : !op->getNumRegions() && !isMemoryEffectFree(op);
    if (observable || isa<tile::GridOp>(op))
      mark(op);
  });
  while (!pending.empty())
    follow(pending.pop_back_val());
}

void Liveness::dropResults(Operation *op) {
  BitVector dead;
  for (Value result : op->getResults())
    dead.push_back(!values.contains(result));
  for (unsigned index : llvm::reverse(llvm::seq(dead.size()))) {
    if (!dead[index])
      continue;
    op->getResult(index).dropAllUses();
    for (Region &region : op->getRegions())
      region.front().getTerminator()->eraseOperand(index);
    if (auto loop = dyn_cast<scf::ForOp>(op)) {
      loop.getRegionIterArg(index).dropAllUses();
      loop.getBody()->eraseArgument(index + 1);
      loop.getInitArgsMutable().erase(index);
    }
  }
  if (dead.any())
    op = IRRewriter(op->getContext()).eraseOpResults(op, dead);
  if (auto branch = dyn_cast<scf::IfOp>(op);
      branch && !op->getNumResults() &&
      branch.elseBlock()->without_terminator().empty())
    branch.elseBlock()->erase();
}

void Liveness::sweep(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (op.hasTrait<OpTrait::IsTerminator>())
      continue;
    if (!operations.contains(&op)) {
      op.dropAllUses();
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      sweep(region.front());
    if (isSeparable(&op))
      dropResults(&op);
  }
}

void eraseDeadCode(Operation *root) {
  Liveness(root).sweep(root->getRegion(0).front());
}

} // namespace attile::frontend
