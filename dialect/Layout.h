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
// A *pattern* lists those bits, with a dot for a register's: ".01" and
// "234.56". Any pattern will do, so long as no two axes use one bit. That lets
// a reshape or a slice leave each element where it is: every second column of
// the fragment is "01", and its rows in fours are "4.56" by "23".

#ifndef ATTILE_DIALECT_LAYOUT_H
#define ATTILE_DIALECT_LAYOUT_H

#include "dialect/Sched.h"

namespace attile::sched {

/// The bits of a thread's number that are its lane's, and not its warp's.
constexpr unsigned LaneMask = ThreadsPerWarp - 1;

/// How one axis is dealt to threads. By default each thread holds all of it.
class AxisMap {
public:
  static constexpr char Register = '.';

  AxisMap() = default;
  explicit AxisMap(llvm::StringRef pattern) : bits(pattern.rtrim(Register)) {}
  /// The axes of the tensor cores' fragment.
  static AxisMap rows() { return AxisMap("234.56"); }
  static AxisMap columns() { return AxisMap(".01"); }

  /// It is empty, or ends with a thread's bit.
  llvm::StringRef pattern() const { return bits; }
  /// How many positions the pattern covers.
  int64_t unit() const { return int64_t{1} << bits.size(); }
  /// The registers that a thread needs for an axis of `size`.
  int64_t registers(int64_t size) const {
    return size >> llvm::popcount(threadMask());
  }
  /// How many adjacent positions lie in adjacent registers.
  int64_t run(int64_t size) const;
  /// The bits of a thread's number that this axis uses.
  unsigned threadMask() const;

  int64_t registerPart(int64_t reg) const;
  int64_t threadPart(unsigned thread) const;

  /// The maps of `position % size` and `position / size`, and the map that
  /// they are parts of. `size` is a power of two, or a multiple of the whole
  /// map's unit.
  AxisMap inner(int64_t size) const;
  AxisMap outer(int64_t size) const;
  static AxisMap join(const AxisMap &outer, const AxisMap &inner, int64_t size);

  auto operator<=>(const AxisMap &) const = default;

private:
  std::string bits;
};

/// The map of `axis` of a tile that has a layout.
AxisMap axisMapOf(mlir::RankedTensorType tile, unsigned axis);
/// Whether `tile` lies as the tensor cores want it.
bool isFragment(mlir::RankedTensorType tile);
LayoutAttr layoutOf(mlir::MLIRContext *context, llvm::ArrayRef<AxisMap> maps,
                    bool isPartial = false);

/// A matrix in shared memory is a row of panels, each this many bytes wide.
constexpr int64_t PanelBytes = 128;
/// A panel repeats its swizzle after this many bytes, and is aligned to them.
constexpr int64_t SwizzleBytes = 8 * PanelBytes;

/// The most axes of a tensor that the copy engine can be told of.
constexpr unsigned MostCopiedAxes = 5;

/// The bytes from one slot of a ring to the next, and its alignment.
int64_t slotBytes(RingType ring);
int64_t alignmentOf(RingType ring);

/// A slot has two barriers of this size.
constexpr int64_t BarrierBytes = 8;
/// The bytes that a ring's barriers take. They follow the slots of all rings.
int64_t barrierBytes(RingOp ring);

/// Whether the ring's readers wait only for another role, or for copies.
inline bool isSupplied(RingOp ring) {
  return ring.getWriters() == 1 || ring.getSupplied();
}
inline bool isCopiedInto(RingOp ring) {
  return llvm::any_of(ring->getUsers(), llvm::IsaPred<CopyInOp>);
}
/// Whether an `OpT` takes a window of the ring.
template <typename... OpT>
bool isOpenedFor(RingOp ring) {
  return llvm::any_of(ring->getUsers(), [](mlir::Operation *user) {
    return mlir::isa<WindowOp>(user) &&
           llvm::any_of(user->getUsers(), llvm::IsaPred<OpT...>);
  });
}
inline bool isGatheredInto(RingOp ring) {
  return isOpenedFor<GatherInOp>(ring);
}
/// Whether its slots come straight from global memory, in either way.
inline bool isFetchedInto(RingOp ring) {
  return isCopiedInto(ring) || isGatheredInto(ring);
}

} // namespace attile::sched

#endif // ATTILE_DIALECT_LAYOUT_H
