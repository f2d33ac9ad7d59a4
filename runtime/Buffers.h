// The memory of the tensors that a plan allocates.

#ifndef ATTILE_RUNTIME_BUFFERS_H
#define ATTILE_RUNTIME_BUFFERS_H

#include "runtime/Gpu.h"
#include "runtime/Plan.h"

namespace attile {

/// Of all the memory that attile allocates or divides.
constexpr std::int64_t MemoryAlignment = 256;

/// The bytes of a row-major tensor, if it is small enough to exist.
Expected<std::int64_t> bytesOf(const TensorView &view);

bool isRowMajor(const TensorView &view);

/// A hint for a new row-major tensor on the CPU, whose first touch is then one
/// fault for each 2 MB.
void preferHugePages(const TensorView &view);

/// Holds the allocations that are not results, in order, and on a GPU then the
/// work counter. `buffers` has a tensor for each allocation.
class Workspace {
public:
  /// Gives each of `buffers` its type and shape.
  Expected<> layOut(const Plan &plan, const Evaluation &evaluation,
                    std::vector<TensorView> &buffers);

  std::int64_t bytes(bool withCounter) const {
    return counterOffset + (withCounter ? CounterBytes : 0);
  }

  /// Points the buffers that it holds into `memory`.
  void place(void *memory, std::span<TensorView> buffers);
  /// Null until it is placed.
  void *counter() const { return base ? base + counterOffset : nullptr; }

private:
  /// Each allocation that it holds, and its offset.
  std::vector<std::pair<std::size_t, std::int64_t>> offsets;
  std::int64_t counterOffset = 0;
  std::byte *base = nullptr;
};

/// For a workspace that is the caller's.
Expected<> requireAligned(const void *workspace);

/// Why no kernel can take `view`, if none can.
std::optional<std::string> objectionTo(const TensorView &view);
/// Why the caller's `given` cannot be the result `wanted`, if it cannot.
std::optional<std::string> objectionTo(const TensorView &given,
                                       const TensorView &wanted,
                                       const Plan::Allocation &allocation);

/// Sets every element of a row-major tensor. `queue` is null on the CPU.
Expected<> fill(const TensorView &view, const Operand &value,
                Gpu::Queue *queue);
/// Fills the buffers that must start with a value.
Expected<> fillBuffers(const Evaluation &evaluation,
                       std::span<const TensorView> buffers, Gpu::Queue *queue);

/// Fills the buffers, and then makes a call's launches. They run in turn, and
/// so share one work counter.
Expected<> enqueue(Gpu::Queue &queue, const Evaluation &evaluation,
                   std::span<const TensorView> buffers,
                   std::span<const GpuLaunch> launches,
                   const std::function<Expected<void *>()> &spareCounter);

} // namespace attile

#endif // ATTILE_RUNTIME_BUFFERS_H
