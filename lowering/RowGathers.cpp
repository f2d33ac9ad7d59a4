#include "lowering/RowGathers.h"

#include "lowering/Slopes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

bool lowering::gathersRows(tile::GatherOp gather) {
  return gather.getType().getRank() == 2 && !gather.getTerm() &&
         slopeOf(gather.getIndices().back(), 1) == 1 &&
         llvm::all_of(gather.getIndices().drop_back(),
                      [](Value index) { return slopeOf(index, 1) == 0; });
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
