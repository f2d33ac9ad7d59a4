#include "lowering/Slopes.h"

using namespace mlir;
using namespace attile;

/// The axis of a reshape's source that becomes `axis` of its result, whole.
static std::optional<size_t> sourceAxisOf(tile::ReshapeOp op, size_t axis) {
  ArrayRef<int64_t> from = tile::shapeOf(op.getSource().getType()),
                    to = tile::shapeOf(op.getType());
  for (auto [source, size] : llvm::enumerate(from))
    if (size == to[axis] && llvm::product_of(from.take_front(source)) ==
                                llvm::product_of(to.take_front(axis)))
      return source;
  return std::nullopt;
}

std::optional<int> lowering::slopeOf(Value index, size_t axis, int depth) {
  ArrayRef<int64_t> shape = tile::shapeOf(index.getType());
  Operation *op = index.getDefiningOp();
  if (shape.empty() || shape[axis] == 1 ||
      isa_and_present<tile::SplatOp, arith::ConstantOp>(op))
    return 0;
  if (!op || depth == 0)
    return std::nullopt;
  if (isa<tile::IotaOp>(op))
    return 1;
  if (auto reshape = dyn_cast<tile::ReshapeOp>(op))
    return sourceAxisOf(reshape, axis).and_then([&](size_t source) {
      return slopeOf(reshape.getSource(), source, depth - 1);
    });
  if (isa<tile::BroadcastOp>(op))
    return slopeOf(op->getOperand(0), axis, depth - 1);
  if (!op->hasTrait<OpTrait::Elementwise>())
    return std::nullopt;
  int sum = 0;
  for (Value operand : op->getOperands()) {
    std::optional<int> slope = slopeOf(operand, axis, depth - 1);
    if (!slope || (slope != 0 && !isa<arith::AddIOp>(op)))
      return std::nullopt;
    sum += *slope;
  }
  return sum;
}
