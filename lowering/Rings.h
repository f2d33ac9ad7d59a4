// The protocol of a ring, for the passes that make one:
//
//   writer:  advance, wait free, write, arrive full
//   reader:  advance, wait full, read, arrive free
//
// A group that does both advances once.

#ifndef ATTILE_LOWERING_RINGS_H
#define ATTILE_LOWERING_RINGS_H

#include "dialect/Layout.h"
#include "lowering/Emitter.h"

namespace attile::lowering {

/// Marks a ring whose every use ends, in all the groups, before that of another
/// such ring starts.
constexpr llvm::StringLiteral OverlaidAttribute = "sched.overlaid";

/// Is equal on the rings that a converter fills together. It waits for a free
/// slot in each before it fills any.
constexpr llvm::StringLiteral ConversionAttribute = "sched.conversion";

/// Declares a ring of one slot before `before`. Allocation may deepen it.
sched::RingOp declareRing(mlir::Operation *before, mlir::Location loc,
                          llvm::StringRef name, llvm::ArrayRef<int64_t> shape,
                          mlir::Type element, int64_t writers, int64_t readers);

/// Makes the ring's slots at least as large as `shape`, in whole panels.
void grow(sched::RingOp ring, llvm::ArrayRef<int64_t> shape);

/// The ring that `op` starts a copy or a gather into, or waits to, or arrives
/// at for one; or null.
sched::RingOp ringCopiedBy(mlir::Operation *op);

int64_t dataBytes(sched::RingOp ring);
/// Sets each ring's offset, and returns the bytes used. Those that are overlaid
/// share their memory. So do those with no barriers, which stage one store at a
/// time.
int64_t layOut(tile::LaunchOp launch);
/// Gives `ring` this many slots, if all the rings then still fit.
bool deepen(sched::RingOp ring, unsigned slots, int64_t sharedBytes);

/// One use of one slot.
struct Slot {
  sched::RingOp ring;
  mlir::Value index;
  mlir::Value phase;

  static Slot advance(Emitter &emit, sched::RingOp ring);
  void waitFree(Emitter &emit) const;
  void waitFull(Emitter &emit) const;
  /// Waits until the readers have finished with this very use.
  void waitRead(Emitter &emit) const;
  void publish(Emitter &emit) const;
  void release(Emitter &emit) const;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_RINGS_H
