// Chooses which loads and stores are asynchronous copies, and how each operand
// of a dot reaches the tensor cores. Other accesses go straight between memory
// and registers, which is slower but always possible.

#ifndef ATTILE_LOWERING_ROUTES_H
#define ATTILE_LOWERING_ROUTES_H

#include "lowering/Layouts.h"
#include "lowering/ScalarCode.h"

namespace attile::lowering {

/// Kept back from shared memory for barriers and records of work.
constexpr int64_t ReservedBytes = 1024;

/// The tile that a dot's operand is, or is the transpose of.
mlir::Value untransposed(mlir::Value operand);

/// The loads that `tile` consists of: itself, or those that it stacks.
llvm::SmallVector<tile::LoadOp> piecesOf(mlir::Value tile);

/// How much speed is given up so that the buffers fit in shared memory.
enum class Thrift : uint8_t {
  None,
  /// Only the operands of dots have buffers.
  OperandsOnly,
  /// Nothing is copied, and each dot in turn writes its right operand to one
  /// buffer. Whatever does not fit in registers then spills.
  OneBuffer,
  /// The same, but the buffers of all types and the scratch buffer are the same
  /// memory. A tile that is larger is exchanged in parts.
  Overlaid,
};

/// What the routes must make do with.
struct Means {
  int64_t sharedBytes = 0;
  /// As in Pipelines.h's Target.
  bool portable = false;
  Thrift thrift = Thrift::None;
};

/// Operands that a role of its own, the *converter*, makes from copied tiles.
struct Conversion {
  /// In the order of the code: those tiles, the operands, and all between them.
  llvm::SmallVector<mlir::Value> steps;
  llvm::SmallVector<mlir::Value> sources, operands;
};

class Routes {
public:
  Routes(tile::GridOp grid, Team team, const Layouts &layouts, Means means);

  /// Remarks on each large access that is not a copy.
  void explain() const;

  /// Of a store, a load, a stack of loads, or a gather.
  bool isCopied(mlir::Operation *access) const {
    return copied.contains(access);
  }
  /// The conversion that makes this operand, or reads this copied tile; or
  /// null.
  const Conversion *conversionOf(mlir::Value tile) const;
  int64_t converterGroups() const;
  /// The tile whose buffer holds a dot's operand. A part of a loaded tile
  /// seldom needs a buffer of its own.
  mlir::Value bufferedTileOf(mlir::Value operand) const;
  bool readsLeftFromBuffer(tile::DotOp dot) const {
    return leftInBuffer.contains(dot);
  }
  const ScalarCode &scalarCode() const { return scalars; }
  /// How many panels of a tile a copied store stages at a time.
  int64_t stagedPanels() const { return panels; }

private:
  /// Why a tile cannot be copied, or nothing.
  llvm::StringRef obstacleTo(mlir::Value tile) const;
  llvm::StringRef obstacleTo(tile::GatherOp gather) const;
  bool admit(mlir::Operation *access, llvm::StringRef obstacle);
  void reserve(mlir::Value tile);
  void routeOperands(tile::GridOp grid, const Layouts &layouts);
  void findConversions();

  Team team;
  Means means;
  ScalarCode scalars;
  /// The bytes with one slot for every ring, and with a second for those in
  /// loops.
  int64_t least = ReservedBytes, pipelined = ReservedBytes;
  llvm::SetVector<mlir::Value> buffered;
  std::vector<Conversion> conversions;
  llvm::DenseSet<mlir::Operation *> copied, leftInBuffer;
  std::vector<std::pair<mlir::Location, std::string>> remarks;
  int64_t panels = 0;
  bool hasGatherer = false;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ROUTES_H
