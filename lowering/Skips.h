// Loops whose iterations may be skipped: `if condition: continue`.

#ifndef ATTILE_LOWERING_SKIPS_H
#define ATTILE_LOWERING_SKIPS_H

#include "dialect/Tile.h"

namespace attile::lowering {

/// A branch that holds all the work of a loop's body. Its other side yields the
/// carried values as they were.
struct Skip {
  mlir::scf::IfOp branch;
  /// The condition's value when the iteration is skipped.
  bool when = true;

  mlir::Block *work() { return when ? branch.elseBlock() : branch.thenBlock(); }
  /// What the loop carries on with if `side` of the branch is taken.
  llvm::SmallVector<mlir::Value> carriedBy(mlir::Block *side);
};

std::optional<Skip> findSkip(mlir::scf::ForOp loop);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_SKIPS_H
