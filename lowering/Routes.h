// Chooses which loads and stores the copy engine makes. The others go straight
// between memory and registers, which is slower but always possible.

#ifndef ATTILE_LOWERING_ROUTES_H
#define ATTILE_LOWERING_ROUTES_H

#include "lowering/Layouts.h"

namespace attile::lowering {

/// Kept back from shared memory for barriers and records of work.
constexpr int64_t ReservedBytes = 1024;

/// The tile that a dot's operand is, or is the transpose of.
mlir::Value untransposed(mlir::Value operand);
/// The tile whose buffer holds a dot's operand. The leading part of a loaded
/// tile needs no buffer of its own.
mlir::Value bufferedTileOf(mlir::Value operand);

/// Whether two accesses of one grid point to `view` might meet, one a store.
bool needsOrdering(mlir::Value view);

/// How much speed is given up so that the buffers fit in shared memory.
enum class Thrift : uint8_t {
  None,
  /// Only the operands of dots have buffers.
  OperandsOnly,
  /// Nothing is copied, and each dot in turn writes its right operand to one
  /// buffer. Whatever does not fit in registers then spills.
  OneBuffer,
};

class Routes {
public:
  Routes(tile::GridOp grid, Team team, const Layouts &layouts,
         int64_t sharedBytes, Thrift thrift);

  /// Remarks on each large access that misses the copy engine.
  void explain() const;

  bool isCopied(mlir::Operation *access) const {
    return copied.contains(access);
  }
  /// How many panels of a tile a copied store stages at a time.
  int64_t stagedPanels() const { return panels; }

private:
  llvm::DenseSet<mlir::Operation *> copied;
  std::vector<std::pair<mlir::Location, std::string>> remarks;
  int64_t panels = 0;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ROUTES_H
