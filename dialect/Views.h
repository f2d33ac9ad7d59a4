// What is known about the tensor behind a view when a launch is compiled.

#ifndef ATTILE_DIALECT_VIEWS_H
#define ATTILE_DIALECT_VIEWS_H

#include "dialect/Tile.h"

namespace attile::tile {

/// Compiles in that the last axis of the view `argument` has stride 1, and that
/// its address and other strides are multiples of 16 bytes, none negative.
void setAligned(LaunchOp launch, unsigned argument);
bool isAligned(mlir::Value view);

/// Compiles in that two arguments may show the same elements of one tensor.
void setAliased(LaunchOp launch, unsigned first, unsigned second);

/// The loads and stores of the launch that may reach the memory of `view`.
llvm::SmallVector<mlir::Operation *> accessesOf(mlir::Value view);
bool isWritten(mlir::Value view);

/// Keeps each tensor's answer to a question that walks all its accesses.
class TensorQuery {
public:
  explicit TensorQuery(bool (*question)(mlir::Value view))
      : question(question) {}
  bool operator()(mlir::Value view);

private:
  bool (*question)(mlir::Value);
  llvm::DenseMap<mlir::Value, bool> answers;
};

/// Whether the host knows `scalar` when it launches: it is a constant or an
/// argument. A tensor map can end there.
bool isKnownAtLaunch(mlir::Value scalar);

/// The format of the message that `what`, which has fields of its own, is
/// outside an axis of `view`. Its last field is the extent.
std::string outsideFormat(llvm::StringRef what, mlir::Value view, size_t axis);

} // namespace attile::tile

#endif // ATTILE_DIALECT_VIEWS_H
