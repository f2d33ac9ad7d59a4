// Threads and the copy engine keep no order among their accesses to memory.
// This finds the tensors for which that could show.

#ifndef ATTILE_LOWERING_ORDERING_H
#define ATTILE_LOWERING_ORDERING_H

#include "dialect/Tile.h"

namespace attile::lowering {

/// Whether two accesses of one grid point to `view` might meet, one a store.
bool needsOrdering(mlir::Value view);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ORDERING_H
