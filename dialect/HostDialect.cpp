// Registration of the `host` dialect.

#include "dialect/Host.h"

#include "dialect/HostDialect.cpp.inc"
#define GET_OP_CLASSES
#include "dialect/HostOps.cpp.inc"

void attile::host::HostDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "dialect/HostOps.cpp.inc"
      >();
}
