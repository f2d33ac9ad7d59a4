// From the host part's IR to a launch plan.

#ifndef ATTILE_BACKENDS_PLAN_TRANSLATE_H
#define ATTILE_BACKENDS_PLAN_TRANSLATE_H

#include "runtime/Plan.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace attile {

/// Translates the `host.func` of a module that the front end made.
Expected<Plan> translateToPlan(mlir::ModuleOp module);

} // namespace attile

#endif // ATTILE_BACKENDS_PLAN_TRANSLATE_H
