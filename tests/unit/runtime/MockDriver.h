// Stands in for NVIDIA's driver, with one H100 whose memory is the host's. It
// runs no code, but refuses what the real driver's documentation forbids.

#ifndef ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H
#define ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>

namespace attile::mock {

/// What the mock writes for a tensor map.
struct TensorMap {
  std::uint64_t address;
  std::array<std::uint64_t, 5> extents;
  std::array<std::uint64_t, 4> strides;
  std::array<std::uint32_t, 5> box;
  int type, rank, swizzle, promotion, fill;
};
static_assert(sizeof(TensorMap) <= 128);

struct Launch {
  unsigned blocks, threads, sharedBytes;
  void *stream;
  const std::uint64_t *words;
};

struct State {
  /// Plays the kernel.
  std::function<void(const Launch &)> onLaunch;
  /// Whether a graph is being captured, in the global mode.
  bool capturing = false;
  std::atomic<int> modulesLoaded = 0, liveAllocations = 0;
};

State &state();

/// How many contexts this thread has pushed and not popped.
int pushedContexts();

} // namespace attile::mock

#endif // ATTILE_TESTS_UNIT_RUNTIME_MOCKDRIVER_H
