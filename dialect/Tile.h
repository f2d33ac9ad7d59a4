// The `tile` dialect. TileOps.td is its specification.

#ifndef ATTILE_DIALECT_TILE_H
#define ATTILE_DIALECT_TILE_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace attile::tile {

constexpr int64_t MaxTileElements = int64_t{1} << 22;
/// Bounds extents and ranges, so that an index plus a tile's size fits in i32.
constexpr int64_t MaxIndex = (int64_t{1} << 31) - 2 * MaxTileElements;

/// The shape of a tile; empty for a scalar.
llvm::ArrayRef<int64_t> shapeOf(mlir::Type type);

/// Whether `type` is a tile that is longer than 1 along two axes or more.
inline bool isMatrix(mlir::Type type) {
  return llvm::count_if(shapeOf(type), [](int64_t size) { return size > 1; }) >
         1;
}

} // namespace attile::tile

#include "dialect/TileDialect.h.inc"
#include "dialect/TileEnums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "dialect/TileTypes.h.inc"

#include "dialect/TileInterfaces.h.inc"
#define GET_OP_CLASSES
#include "dialect/TileOps.h.inc"

namespace attile::tile {

/// The launch argument that `view` is, or is a slice of.
mlir::BlockArgument rootOf(mlir::Value view);

/// What the source calls the tensor behind `view`.
llvm::StringRef nameOf(mlir::Value view);

/// The `[%i, %start to %stop]` of an AccessOpInterface, and its rules.
mlir::ParseResult
parseBox(mlir::OpAsmParser &parser,
         llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &indices,
         llvm::SmallVectorImpl<mlir::OpAsmParser::UnresolvedOperand> &stops,
         mlir::DenseI32ArrayAttr &axes);
void printBox(mlir::OpAsmPrinter &printer, mlir::Operation *op,
              mlir::OperandRange indices, mlir::OperandRange stops,
              llvm::ArrayRef<int32_t> axes);
mlir::LogicalResult verifyBox(AccessOpInterface op, mlir::Type element);
/// For an operation that gathers or scatters `elements`.
mlir::LogicalResult verifyIndexTiles(mlir::Operation *op, mlir::Value view,
                                     mlir::Value valid,
                                     mlir::ValueRange indices,
                                     mlir::RankedTensorType elements);

} // namespace attile::tile

#endif // ATTILE_DIALECT_TILE_H
