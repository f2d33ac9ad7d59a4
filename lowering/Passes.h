// The passes of Passes.td. Each is defined in the file of its name.

#ifndef ATTILE_LOWERING_PASSES_H
#define ATTILE_LOWERING_PASSES_H

#include "dialect/Sched.h"

#include "mlir/Pass/Pass.h"

namespace attile::lowering {

#define GEN_PASS_DECL
#include "lowering/Passes.h.inc"

} // namespace attile::lowering

#endif // ATTILE_LOWERING_PASSES_H
