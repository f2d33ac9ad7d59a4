// Whether a mask can hide a loop's iteration between two that it does not hide.
//
// As the counter rises, `j <= i` can only turn from true to false, and
// `i - j < 1024` only from false to true. Each holds on one run of iterations,
// and so does their conjunction. `(i - j < 1024) | (j < 4)` may have a gap.
//
// Integers are taken not to wrap. Where one does, a loop runs an iteration that
// it could have skipped, which `tile.hidden` allows.

#ifndef ATTILE_LOWERING_GAPS_H
#define ATTILE_LOWERING_GAPS_H

#include "dialect/Tile.h"

namespace attile::lowering {

/// A mask also counts as having gaps if it needs anything from inside `loop`
/// that Intervals.h could not work out before it.
bool mayHaveGaps(mlir::Value keep, mlir::scf::ForOp loop);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_GAPS_H
