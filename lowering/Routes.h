// Chooses which loads and stores the copy engine makes. The others go straight
// between memory and registers, which is slower but always possible.

#ifndef ATTILE_LOWERING_ROUTES_H
#define ATTILE_LOWERING_ROUTES_H

#include "lowering/Layouts.h"

namespace attile::lowering {

/// The tile that a dot's operand is, or is the transpose of.
mlir::Value untransposed(mlir::Value operand);
/// The tile whose buffer holds a dot's operand. The leading part of a loaded
/// tile needs no buffer of its own.
mlir::Value bufferedTileOf(mlir::Value operand);

/// Whether two accesses of one grid point to `view` might meet, one a store.
bool needsOrdering(mlir::Value view);

class Routes {
public:
  /// Remarks on each large access that misses the copy engine.
  Routes(tile::GridOp grid, Team team, const Layouts &layouts,
         int64_t sharedBytes);

  bool isCopied(mlir::Operation *access) const {
    return copied.contains(access);
  }
  /// How many panels of a tile a copied store stages at a time.
  int64_t stagedPanels() const { return panels; }

private:
  llvm::DenseSet<mlir::Operation *> copied;
  int64_t panels = 0;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ROUTES_H
