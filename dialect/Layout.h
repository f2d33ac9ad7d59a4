// Where the elements of a tile lie: in a group's registers, or in shared
// memory.
//
// A layout deals each axis of a tile to the 128 threads of a group. Each low
// bit of a position along the axis comes from a bit of the thread's number, or
// from the number of a register; the high bits all come from the register. In
// the tensor cores' fragment, from the lowest bit up:
//
//   columns:  register, thread 0, thread 1
//   rows:     thread 2, thread 3, thread 4, register, thread 5, thread 6
//
// So thread 37 (binary 0100101) holds columns 2, 3, 10, 11, ... of rows 17, 25,
// 81, 89, .... The two parts have no bit in common, so a position is the sum of
// a constant for each register and one number for each thread. An axis may be
// any multiple of its pattern's length: 8 columns or 64 rows here. Threads that
// differ only in bits that no axis uses hold the same elements.
//
// The plain layout, for kernels with no dots, gives a thread 8 adjacent columns
// and lays `lanes` threads along a row.

#ifndef ATTILE_DIALECT_LAYOUT_H
#define ATTILE_DIALECT_LAYOUT_H

#include "dialect/Sched.h"

namespace attile::sched {

/// How one axis is dealt to threads.
class AxisMap {
public:
  /// `letter` and `lanes` are as in `#sched.layout`.
  AxisMap(char letter, unsigned lanes);

  /// The length of the pattern.
  int64_t unit() const { return int64_t{1} << bits.size(); }
  /// The registers that a thread needs for an axis of `size`.
  int64_t registers(int64_t size) const { return size >> threadBitCount(); }
  /// How many adjacent positions lie in adjacent registers.
  int64_t run() const;
  /// The bits of a thread's number that this axis uses.
  unsigned threadMask() const;

  int64_t registerPart(int64_t reg) const;
  int64_t threadPart(unsigned thread) const;

private:
  static constexpr int Register = -1;
  unsigned threadBitCount() const { return llvm::popcount(threadMask()); }

  llvm::SmallVector<int, 8> bits;
};

/// The map of `axis` of a tile that has a layout.
AxisMap axisMapOf(mlir::RankedTensorType tile, unsigned axis);

/// On an operation on a share: how many of its rows are not padding.
constexpr llvm::StringLiteral RowsAttribute = "sched.rows";

/// A matrix in shared memory is a row of panels, each this many bytes wide.
constexpr int64_t PanelBytes = 128;
/// A panel repeats its swizzle after this many bytes, and is aligned to them.
constexpr int64_t SwizzleBytes = 8 * PanelBytes;

/// The most axes of a tensor that the copy engine can be told of.
constexpr unsigned MostCopiedAxes = 5;

/// The bytes from one slot of a ring to the next, and its alignment.
int64_t slotBytes(RingType ring);
int64_t alignmentOf(RingType ring);

/// The bytes that a ring's barriers take. They follow the slots of all rings.
int64_t barrierBytes(RingOp ring);

/// Whether the ring's readers wait only for another role, or for copies.
inline bool isSupplied(RingOp ring) {
  return ring.getWriters() == 1 || ring.getSupplied();
}
inline bool isCopiedInto(RingOp ring) {
  return llvm::any_of(ring->getUsers(), llvm::IsaPred<CopyInOp>);
}

} // namespace attile::sched

#endif // ATTILE_DIALECT_LAYOUT_H
