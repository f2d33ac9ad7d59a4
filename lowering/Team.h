// How many groups share a grid point, and the ways that a tile can lie in them.

#ifndef ATTILE_LOWERING_TEAM_H
#define ATTILE_LOWERING_TEAM_H

#include "dialect/Layout.h"

#include <vector>

namespace attile::lowering {

using Shape = llvm::ArrayRef<int64_t>;

/// How one axis of a whole tile is dealt out.
struct Axis {
  sched::AxisMap map;
  /// Whether each group has an equal band of it. If no axis is split, every
  /// group holds the whole tile.
  bool isSplit = false;
  /// As in `#sched.layout`.
  bool isPartial = false;

  /// Whether some of its elements could meet only in shared memory.
  bool crossesWarps() const {
    return isSplit || map.threadMask() > sched::LaneMask;
  }
  auto operator<=>(const Axis &) const = default;
};

using Layout = std::vector<Axis>;

inline bool isSplit(const Layout &layout) {
  return std::ranges::any_of(layout, &Axis::isSplit);
}
/// `layout` with partial sums added up.
Layout totalOf(Layout layout);
/// A tile of `shape` in one group's registers.
mlir::RankedTensorType tileOf(Shape shape, mlir::Type element,
                              const Layout &layout);

/// The groups that compute one grid point.
struct Team {
  int64_t groups = 1;
  /// 0 if the kernel uses the tensor cores, and its matrices are fragments.
  /// Otherwise they are *plain*: this many threads lie along a row, and each
  /// has 8 adjacent columns.
  unsigned lanes = 0;

  static Team choose(tile::GridOp grid);

  /// What a share of an axis is padded to a multiple of.
  int64_t unit(const Axis &axis) const;
  /// The length of one group's share of an axis, and of all the shares.
  int64_t share(const Axis &axis, int64_t size) const;
  int64_t padded(const Axis &axis, int64_t size) const {
    return share(axis, size) * (axis.isSplit ? groups : 1);
  }
  mlir::RankedTensorType shareOf(mlir::RankedTensorType whole,
                                 const Layout &layout) const;
  /// How many elements a thread holds, padding included.
  int64_t registers(Shape shape, const Layout &layout) const;

  /// The axes of a matrix. Rows are split if there is more than one band.
  Axis rows(int64_t size = 1) const;
  Axis columns(bool isSplit = false) const;
  /// The layout of a dot's result, for the last two axes that are not of size
  /// one.
  Layout matrix(Shape shape) const;
  /// A layout of any shape with little padding, and few elements that two
  /// threads hold. The axis `inOneWarp` does not cross warps.
  Layout spread(Shape shape, std::optional<size_t> inOneWarp = {}) const;
  /// For a tile with no preference: a matrix's, unless that wastes registers.
  Layout usual(Shape shape) const;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_TEAM_H
