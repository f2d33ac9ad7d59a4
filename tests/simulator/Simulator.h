// Runs PTX on the CPU, so that the back end's own output is tested where there
// is no GPU. It knows the instructions that the back end emits, as NVIDIA's
// manual describes them, and stops at any access that is out of bounds or
// misaligned.
//
// Copies and products finish as they are issued, and blocks run one after
// another. So it finds wrong addresses, fragments and arithmetic; races are for
// the interpreter of scheduled IR to find.

#ifndef ATTILE_TESTS_SIMULATOR_SIMULATOR_H
#define ATTILE_TESTS_SIMULATOR_SIMULATOR_H

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace attile::simulator {

/// What the driver writes for a tensor map.
struct TensorMap {
  std::uint64_t address;
  std::array<std::uint64_t, 5> extents;
  std::array<std::uint64_t, 4> strides;
  std::array<std::uint32_t, 5> box;
  int type, rank, swizzle, promotion, fill;

  unsigned elementBytes() const {
    return std::array{1, 2, 4, 4, 8, 8, 2, 4, 8, 2}.at(type);
  }
};
static_assert(sizeof(TensorMap) <= 128);

struct Launch {
  unsigned blocks, threads, sharedBytes;
  void **parameters;
  /// Whether some bytes lie within one allocation of global memory.
  std::function<bool(std::uint64_t address, std::size_t bytes)> isAllocated;
};

/// Runs the one kernel of `ptx`. Throws, with the line, if it faults or hangs.
void run(const std::string &ptx, const Launch &launch);

} // namespace attile::simulator

#endif // ATTILE_TESTS_SIMULATOR_SIMULATOR_H
