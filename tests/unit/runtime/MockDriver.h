// Stands in for NVIDIA's driver, with one H100 whose memory is the host's. It
// refuses what the real driver's documentation forbids, and runs no code unless
// it is `simulating`.
//
// For a program that cannot reach its State, MOCK_SIMULATE=1 turns that on, and
// MOCK_TROUBLE may be "no GPU", "old GPU" or "old driver".

#ifndef ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H
#define ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H

#include "tests/simulator/Simulator.h"

#include <atomic>
#include <climits>
#include <cstdint>
#include <functional>
#include <vector>

namespace attile::mock {

using simulator::TensorMap;

struct Launch {
  unsigned blocks, threads, sharedBytes;
  void *stream;
  const std::uint64_t *words;
};

struct State {
  int processors;
  /// Whether launches run in the simulator.
  bool simulating;
  /// Plays the kernel.
  std::function<void(const Launch &)> onLaunch;
  /// Whether a graph is being captured, in the global mode.
  bool capturing = false;
  /// The work that has been captured. Each part returns its status.
  std::vector<std::function<int()>> graph;
  /// With so many live, the GPU's memory is exhausted.
  int mostAllocations = INT_MAX;
  std::atomic<int> modulesLoaded = 0, liveAllocations = 0;
};

State &state();

/// How many contexts this thread has pushed and not popped.
int pushedContexts();

} // namespace attile::mock

/// Makes the GPU one of so many `processors`, whose launches run in the
/// simulator.
extern "C" void mockSimulate(int processors);

#endif // ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H
