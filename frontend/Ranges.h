// Ranges, and the sequences of them that loops and grids run over.

#ifndef ATTILE_FRONTEND_RANGES_H
#define ATTILE_FRONTEND_RANGES_H

#include "frontend/Emitter.h"

namespace attile::frontend {

/// A start or a stop as an i32 within `Indices`. The plan refuses a host scalar
/// beyond them, and any other value saturates.
Number boundOf(Emitter &e, const Number &bound);

/// `range + offset`, or `range - offset`.
Range shift(Emitter &e, Range range, StringRef sign, const Number &offset);
/// `range.index`, which carries `range.valid`.
Number indexOf(Emitter &e, const Range &range);
/// `arange(size)`.
Number iota(Emitter &e, int64_t size);

/// How many items there are. For a host count, the bounds must be the host's.
Number countOf(Emitter &e, const Steps &steps);
/// The same steps, with the bounds that a launch uses.
Steps toDevice(Emitter &e, Steps steps);
/// The item of `toDevice(steps)` that a loop's `counter` selects.
Object itemOf(Emitter &e, const Steps &steps, const Number &count,
              mlir::Value counter);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_RANGES_H
