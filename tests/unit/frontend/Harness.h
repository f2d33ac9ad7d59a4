// Traces kernels for tests that need no MLIR of their own.

#ifndef ATTILE_TESTS_UNIT_FRONTEND_HARNESS_H
#define ATTILE_TESTS_UNIT_FRONTEND_HARNESS_H

#include "frontend/Frontend.h"
#include "runtime/Plan.h"

namespace attile::frontend {

struct Traced {
  /// Each launch's IR, without locations.
  std::vector<std::string> launches;
  Plan plan;
};

/// Specialises `kernel`, with defaults for the arguments that are left out. The
/// test fails if the IR does not verify.
Result<Traced> trace(const Function &kernel, std::vector<Argument> arguments);
/// The same for the last kernel in `text`, which is the file "test.tile".
Result<Traced> trace(const std::string &text, std::vector<Argument> arguments);

inline TensorArgument tensor(std::vector<std::int64_t> shape,
                             std::string dtype = "f32") {
  return {std::move(dtype), std::move(shape)};
}

} // namespace attile::frontend

#endif // ATTILE_TESTS_UNIT_FRONTEND_HARNESS_H
