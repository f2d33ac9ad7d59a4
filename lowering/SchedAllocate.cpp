// Gives rings more slots while shared memory lasts, and then lays them out.

#include "lowering/Passes.h"
#include "lowering/Rings.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using sched::RingOp;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDALLOCATEPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Whether a ring is used in a loop of the kernel's own, and not only once for
/// each grid point. A rotated loop also has uses outside, in its first step.
static bool isInInnerLoop(RingOp ring) {
  return llvm::any_of(ring->getUsers(), [](Operation *user) {
    auto loop = user->getParentOfType<LoopLikeOpInterface>();
    return isa<sched::AdvanceOp>(user) && loop &&
           loop->getParentOfType<LoopLikeOpInterface>();
  });
}

static void reportTooLarge(ArrayRef<RingOp> rings, int64_t needed,
                           int64_t limit) {
  RingOp largest = *std::ranges::max_element(rings, {}, dataBytes);
  InFlightDiagnostic error = emitError(largest.getLoc());
  error << "the kernel's tiles need " << llvm::divideCeil(needed, 1024)
        << " KB of shared memory (";
  llvm::ListSeparator comma;
  for (RingOp ring : rings)
    if (dataBytes(ring) >= 1024)
      error << StringRef(comma) << ring.getName() << " "
            << llvm::divideCeil(dataBytes(ring), 1024);
  error << "), and the GPU has " << limit / 1024
        << " KB for a block. Use smaller tiles";
}

namespace {
struct SchedAllocate : lowering::impl::SchedAllocatePassBase<SchedAllocate> {
  using Base::Base;

  void runOnOperation() override {
    tile::LaunchOp launch = getOperation();
    auto rings = llvm::to_vector(launch.getOps<RingOp>());
    if (int64_t needed = layOut(launch); needed > sharedBytes) {
      reportTooLarge(rings, needed, sharedBytes);
      return signalPassFailure();
    }
    auto deepenEach = [&](unsigned slots, function_ref<bool(RingOp)> isWanted) {
      for (RingOp ring : rings) {
        bool holdsTiles =
            ring.getWriters() != 0 &&
            !llvm::any_of(ring->getUsers(), llvm::IsaPred<sched::ScatterOp>);
        if (holdsTiles && slots <= maxSlots && ring.getSlots() == slots - 1 &&
            isWanted(ring))
          deepen(ring, slots, sharedBytes);
      }
    };
    // A second slot hides a copy at every step, or else at every grid point.
    // More than two hide only an unusually slow copy.
    deepenEach(2, isInInnerLoop);
    // Without a producer, no copy starts more than a step early.
    if (!portable) {
      auto isStreamed = [](RingOp ring) {
        return sched::isFetchedInto(ring) && isInInnerLoop(ring);
      };
      deepenEach(2, sched::isSupplied);
      for (unsigned slots : {3, 4})
        deepenEach(slots, isStreamed);
      // But small slots need to be many, to keep memory busy.
      constexpr int64_t EnoughInFlight = 96 << 10;
      for (unsigned slots : {5, 6, 7, 8})
        deepenEach(slots, [&](RingOp ring) {
          return isStreamed(ring) && layOut(launch) < EnoughInFlight;
        });
    }
    layOut(launch);
  }
};
} // namespace
