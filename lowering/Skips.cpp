#include "lowering/Skips.h"

using namespace mlir;
using namespace attile::lowering;

static bool onlyReads(Operation &op) {
  auto effects = getEffectsRecursively(&op);
  return effects && llvm::all_of(*effects, [](auto &effect) {
           return isa<MemoryEffects::Read>(effect.getEffect());
         });
}

SmallVector<Value> Skip::carriedBy(Block *side) {
  SmallVector<Value> carried(
      branch->getBlock()->getTerminator()->getOperands());
  for (Value &value : carried)
    if (value.getDefiningOp() == branch)
      value = side->getTerminator()->getOperand(
          cast<OpResult>(value).getResultNumber());
  return carried;
}

std::optional<Skip> attile::lowering::findSkip(scf::ForOp loop) {
  Operation *yield = loop.getBody()->getTerminator();
  auto branch = dyn_cast_if_present<scf::IfOp>(yield->getPrevNode());
  if (!branch ||
      !std::all_of(loop.getBody()->begin(), branch->getIterator(), onlyReads))
    return std::nullopt;
  auto doesNothing = [&](Block *side) {
    return (!side || llvm::hasSingleElement(*side)) &&
           llvm::equal(Skip{branch}.carriedBy(side), loop.getRegionIterArgs());
  };
  if (doesNothing(branch.elseBlock()))
    return Skip{branch, false};
  if (doesNothing(branch.thenBlock()))
    return Skip{branch, true};
  return std::nullopt;
}
