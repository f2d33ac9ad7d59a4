// Runs one call on a device, or times it.

#ifndef ATTILE_TOOLS_ATTILE_RUNNER_H
#define ATTILE_TOOLS_ATTILE_RUNNER_H

#include "api/Debugging.h"
#include "tools/attile/TensorFiles.h"

namespace attile::cli {

/// Each run starts from the tensors that it was given, and leaves them as they
/// are.
class Runner {
public:
  Runner(SavedCall call, CallOptions options);

  struct Outcome {
    Value value;
    /// The results and the `InOut` arguments, on the CPU.
    NamedTensors tensors;
  };
  Outcome run();

  /// In seconds for one call. The first may compile.
  struct Times {
    double first, median, fastest;
    std::size_t calls;
  };
  /// Measures for about `seconds`.
  Times time(double seconds);

private:
  Arguments freshArguments();

  /// The call on the CPU, and on the device.
  SavedCall given, placed;
  CallOptions options;
  /// The places of the arguments that the kernel may store to.
  std::vector<std::size_t> mutated;
  bool hasRun = false;
};

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_RUNNER_H
