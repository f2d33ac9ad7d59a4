// Loops that search, and that a back end may run several steps at a time.

#ifndef ATTILE_DIALECT_SCANS_H
#define ATTILE_DIALECT_SCANS_H

#include "dialect/Tile.h"

namespace attile::tile {

/// Marks an `scf.while` that counts up by one until a test fails, and gives
/// that count. The test may safely be made of later counts too.
constexpr llvm::StringLiteral ScanAttribute = "tile.scan";

inline bool isScan(mlir::Operation *op) {
  return op->hasAttr(ScanAttribute) && op->getNumOperands() == 1 &&
         op->getNumResults() == 1;
}

/// Marks an `scf.for` of up to 32 steps from 0, whose variables start at zero.
/// Step `n` may set bit `n` of each, whatever the other bits are.
constexpr llvm::StringLiteral PollAttribute = "tile.poll";

} // namespace attile::tile

#endif // ATTILE_DIALECT_SCANS_H
