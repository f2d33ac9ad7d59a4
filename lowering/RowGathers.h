// Recognises the gathers that can be copied into a ring ahead of their use:
// those of rows, such as `k[b, index]`, whose indices need nothing that the
// consumers compute. On Hopper a role of its own, the *gatherer*, copies them.

#ifndef ATTILE_LOWERING_ROWGATHERS_H
#define ATTILE_LOWERING_ROWGATHERS_H

#include "lowering/ScalarCode.h"

namespace attile::lowering {

/// Whether the result is a matrix, each of whose rows lies together in memory,
/// and is not a term of the scores.
bool gathersRows(tile::GatherOp gather);

/// The operations that make the tiles which `gather` takes, each after those
/// that it needs. Nothing if they need a tile that only the consumers have, or
/// if threads would have to exchange elements.
std::optional<llvm::SetVector<mlir::Operation *>>
indexCodeOf(tile::GatherOp gather, const ScalarCode &scalars);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ROWGATHERS_H
