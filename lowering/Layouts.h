// Chooses how each tile lies in the groups.

#ifndef ATTILE_LOWERING_LAYOUTS_H
#define ATTILE_LOWERING_LAYOUTS_H

#include "lowering/Team.h"

namespace attile::lowering {

/// The layouts that values have by nature: dots, softmax steps, reductions and
/// running sums, what is computed from them, and what control flow carries.
/// Every other tile, such as an index or a load, is made in whichever layouts
/// its users ask for.
class Layouts {
public:
  Layouts(tile::GridOp grid, Team team);

  /// Empty if the value has none.
  Layout natural(mlir::Value value) const { return layouts.lookup(value); }
  Layout naturalOrUsual(mlir::Value value) const;
  void pin(mlir::Value value, const Layout &layout) { layouts[value] = layout; }

  /// The layout in which a reduction takes its source.
  Layout sourceOf(tile::ReduceOp op) const;
  /// The layout from which a slice only picks registers, if a thread has room
  /// for it. Otherwise empty.
  Layout sourceOf(tile::ExtractOp op, const Layout &result) const;

private:
  /// Which of the values that must have a layout are given one, if nothing
  /// before them has any.
  enum class Settle : uint8_t { None, Reductions, All };

  void propagate(mlir::Block &block, Settle settle);
  void propagate(mlir::Operation *op, Settle settle);
  void carry(mlir::ValueRange sources, mlir::ValueRange carriers,
             Settle settle);
  void noteShaping(mlir::Operation *op);
  Layout infer(mlir::Operation *op, Settle settle) const;
  Layout resultOf(tile::ReduceOp op) const;
  Layout resultOf(tile::CumsumOp op) const;

  Team team;
  llvm::DenseMap<mlir::Value, Layout> layouts;
  /// For what comes of dividing a matrix's axes: the matrix's usual layout.
  llvm::DenseMap<mlir::Value, Layout> inherited;
};

/// How many results of a reduction along `axis` the warps have, each its own.
int64_t warpsAlong(Team team, const Axis &axis);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_LAYOUTS_H
