// The `sched` dialect. SchedOps.td is its specification.

#ifndef ATTILE_DIALECT_SCHED_H
#define ATTILE_DIALECT_SCHED_H

#include "dialect/Tile.h"

#include "dialect/SchedDialect.h.inc"
#include "dialect/SchedEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialect/SchedAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/SchedTypes.h.inc"
#define GET_OP_CLASSES
#include "dialect/SchedOps.h.inc"

namespace attile::sched {

constexpr int WarpsPerGroup = 4;
constexpr int ThreadsPerWarp = 32;
constexpr int ThreadsPerGroup = WarpsPerGroup * ThreadsPerWarp;

/// The bytes that an element takes in memory. An `i1` takes one.
int64_t bytesOf(mlir::Type element);

/// The declaration of `ring`.
inline RingOp ringOf(mlir::Value ring) { return ring.getDefiningOp<RingOp>(); }

} // namespace attile::sched

#endif // ATTILE_DIALECT_SCHED_H
