// Which parts of a launch one thread can work out alone, with no tiles.

#ifndef ATTILE_LOWERING_SCALARCODE_H
#define ATTILE_LOWERING_SCALARCODE_H

#include "dialect/Sched.h"
#include "dialect/Views.h"

namespace attile::lowering {

/// Whether `index` is provably a multiple of `factor`, a power of two.
bool isMultipleOf(mlir::Value index, int64_t factor);

/// A scalar is *known* if it comes from the launch's arguments, the grid point
/// and tensors that nothing writes. Any role can compute it for itself.
class ScalarCode {
public:
  explicit ScalarCode(tile::GridOp grid);

  bool isKnown(mlir::Value value) const;
  /// Whether it is known when `op` runs.
  bool reaches(mlir::Operation *op) const;
  /// Whether that is known, and also on which scalars it runs.
  bool canRun(mlir::Operation *op) const {
    return hasKnownControl(op) && reaches(op);
  }

private:
  bool hasKnownControl(mlir::Operation *op) const;
  void visit(mlir::Operation *op);

  tile::GridOp grid;
  llvm::DenseSet<mlir::Value> unknown;
  tile::TensorQuery isWritten{tile::isWritten};
};

/// Erases from `block` all but what the operations that `isRoot` accepts need.
/// Variables that control flow no longer needs to carry become zero, for the
/// canonicaliser to remove.
void keepOnly(mlir::Block &block,
              llvm::function_ref<bool(mlir::Operation *)> isRoot);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_SCALARCODE_H
