// The `host` dialect. HostOps.td is its specification.

#ifndef ATTILE_DIALECT_HOST_H
#define ATTILE_DIALECT_HOST_H

#include "dialect/Tile.h"

#include "dialect/HostDialect.h.inc"
#define GET_OP_CLASSES
#include "dialect/HostOps.h.inc"

#endif // ATTILE_DIALECT_HOST_H
