#include "lowering/RowGathers.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

/// How much `index` grows from each column to the next, if that is one number.
static std::optional<int> slopeOf(Value index, int depth = 8) {
  ArrayRef<int64_t> shape = shapeOf(index.getType());
  Operation *op = index.getDefiningOp();
  if (shape.empty() || shape.back() == 1 ||
      isa_and_present<tile::SplatOp, arith::ConstantOp>(op))
    return 0;
  if (!op || depth == 0)
    return std::nullopt;
  auto operand = [&](unsigned number) {
    return slopeOf(op->getOperand(number), depth - 1);
  };
  if (isa<tile::IotaOp>(op))
    return 1;
  if (isa<tile::BroadcastOp>(op) ||
      (isa<tile::ReshapeOp>(op) &&
       shapeOf(op->getOperand(0).getType()).back() == shape.back()))
    return operand(0);
  if (!op->hasTrait<OpTrait::Elementwise>())
    return std::nullopt;
  int sum = 0;
  for (unsigned number : llvm::seq(op->getNumOperands())) {
    std::optional<int> slope = operand(number);
    if (!slope || (slope != 0 && !isa<arith::AddIOp>(op)))
      return std::nullopt;
    sum += *slope;
  }
  return sum;
}

bool lowering::gathersRows(tile::GatherOp gather) {
  return gather.getType().getRank() == 2 && !gather.getTerm() &&
         slopeOf(gather.getIndices().back()) == 1 &&
         llvm::all_of(gather.getIndices().drop_back(),
                      [](Value index) { return slopeOf(index) == 0; });
}

/// Whether `op` can give its tile in any layout, with no shared memory.
static bool isLocal(Operation *op) {
  auto longAxes = [](Value tile) {
    return llvm::filter_to_vector(shapeOf(tile.getType()),
                                  [](int64_t size) { return size != 1; });
  };
  if (isa<tile::LoadOp, tile::GatherOp>(op))
    return !tile::isWritten(op->getOperand(0));
  if (auto reshape = dyn_cast<tile::ReshapeOp>(op)) {
    // Rows in groups of a power of two keep their threads.
    SmallVector<int64_t> from = longAxes(reshape.getSource()),
                         to = longAxes(reshape);
    return from == to || (from.size() == 3 && llvm::isPowerOf2_64(from[1]) &&
                          to == SmallVector{from[0] * from[1], from[2]});
  }
  return op->hasTrait<OpTrait::Elementwise>() ||
         isa<arith::ConstantOp, tile::IotaOp, tile::SplatOp, tile::BroadcastOp>(
             op);
}

std::optional<SetVector<Operation *>>
lowering::indexCodeOf(tile::GatherOp gather, const ScalarCode &scalars) {
  if (!scalars.reaches(gather))
    return std::nullopt;
  SetVector<Operation *> code;
  code.insert(gather);
  for (size_t next = 0; next < code.size(); ++next) {
    for (Value operand : code[next]->getOperands()) {
      if (scalars.isKnown(operand))
        continue;
      Operation *source = operand.getDefiningOp();
      if (!isa<RankedTensorType>(operand.getType()) || !source ||
          !isLocal(source))
        return std::nullopt;
      code.insert(source);
    }
  }
  code.remove(gather);
  return topologicalSort(code);
}
