// Chooses how many groups share a grid point, and how each tile lies in them.

#ifndef ATTILE_LOWERING_LAYOUTS_H
#define ATTILE_LOWERING_LAYOUTS_H

#include "dialect/Layout.h"

#include <string>

namespace attile::lowering {

/// The layout of a whole tile: a letter of `#sched.layout` for each axis. A
/// capital marks the axis that is split among the groups, in equal bands; with
/// no capital, every group holds the whole tile. `p` is a partial `r`.
///
/// So "Rc" is a dot's result split by rows, "rC" one split by columns, "cR" the
/// transpose of the first, and "R" its row sums.
using Layout = std::string;

inline bool isSplit(char letter) { return llvm::isUpper(letter); }
inline bool isSplit(const Layout &layout) {
  return llvm::any_of(layout, llvm::isUpper);
}
/// `layout` with partial sums added up.
Layout totalOf(Layout layout);

/// The groups that compute one grid point.
struct Team {
  int64_t groups = 1;
  /// As in `#sched.layout`: 0 if the kernel uses the tensor cores.
  unsigned lanes = 0;

  static Team choose(tile::GridOp grid);

  /// What a share of an axis is padded to a multiple of.
  int64_t unit(char letter) const;
  /// The length of one group's share of an axis, and of all the shares.
  int64_t share(char letter, int64_t size) const;
  int64_t padded(char letter, int64_t size) const {
    return share(letter, size) * (isSplit(letter) ? groups : 1);
  }
  mlir::RankedTensorType shareOf(mlir::RankedTensorType whole,
                                 const Layout &layout) const;

  /// The letter for `size` rows: they are split if there is more than one band.
  char rows(int64_t size) const;
  /// The layout of a dot's result, and of anything else with no preference.
  Layout usual(llvm::ArrayRef<int64_t> shape) const;
};

/// The layouts that values have by nature: dots, softmax steps and reductions,
/// what is computed from them, and what control flow carries. Every other tile,
/// such as an index or a load, is made in whichever layouts its users ask for.
class Layouts {
public:
  Layouts(tile::GridOp grid, Team team);

  /// Empty if the value has none.
  Layout natural(mlir::Value value) const { return layouts.lookup(value); }
  Layout naturalOrUsual(mlir::Value value) const;
  void pin(mlir::Value value, const Layout &layout) { layouts[value] = layout; }

  /// The layout in which a reduction needs no shared memory.
  Layout sourceOf(tile::ReduceOp op) const;
  /// Whether a slice or a join in `layout` only renames registers.
  bool staysInRegisters(tile::ExtractOp op, const Layout &layout) const;
  bool staysInRegisters(tile::ConcatOp op, const Layout &layout) const;

private:
  void propagate(mlir::Block &block, bool settle);
  void propagate(mlir::Operation *op, bool settle);
  void carry(mlir::ValueRange sources, mlir::ValueRange carriers, bool settle);
  Layout infer(mlir::Operation *op, bool settle) const;

  Team team;
  llvm::DenseMap<mlir::Value, Layout> layouts;
};

/// For a reshape that only adds or drops axes of size one: the layout in shape
/// `to` of a tile that has `layout` in shape `from`. Otherwise empty.
Layout reshapeLayout(const Layout &layout, llvm::ArrayRef<int64_t> from,
                     llvm::ArrayRef<int64_t> to);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_LAYOUTS_H
