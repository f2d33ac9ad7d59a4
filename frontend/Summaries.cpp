#include "frontend/Summaries.h"

#include "frontend/Numbers.h"
#include "frontend/Tensors.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace attile::frontend {

/// Whether `start` is certainly a multiple of `size`.
static bool isAligned(Value start, int64_t size) {
  if (auto product = start.getDefiningOp<arith::MulIOp>())
    start = product.hasNoSignedWrap() ? product.getRhs() : start;
  APInt constant;
  return matchPattern(start, m_ConstantInt(&constant)) &&
         constant.getSExtValue() % size == 0;
}

const Summaries::Summary &Summaries::summaryOf(const Tensor &tensor,
                                               const Tuple &block) {
  for (const Summary &summary : summaries)
    if (summary.tensor->host == tensor.host && identical(summary.block, block))
      return summary;
  auto whole = std::make_shared<const Tensor>(tensor);
  Object shape = evaluator.callPrelude("_blocks_of", {whole, block});
  Summary summary{whole, block, allocate(e, shape, tensor.type, std::nullopt),
                  allocate(e, shape, tensor.type, std::nullopt)};
  e.name(summary.low, "min of " + tensor.name());
  e.name(summary.high, "max of " + tensor.name());
  return summaries.emplace_back(std::move(summary));
}

void Summaries::bound(tile::LoadOp load, const Tensor &tensor) {
  for (const Tensor::Axis &axis : tensor.axes)
    if (!e.decide(apply(e, ">", axis.extent, 0)))
      return;
  auto scalar = [&](Value value) {
    return convertWeakly(e, Number(value), Element::I64);
  };
  Tuple block, ranges, aligned;
  for (auto [axis, start] : llvm::enumerate(load.getIndices())) {
    size_t range = llvm::find(load.getAxes(), axis) - load.getAxes().begin();
    bool isRange = range < load.getAxes().size();
    int64_t size = isRange ? load.getBox()[range] : 1;
    block.items.emplace_back(Number(size));
    Object stop = isRange ? Object(scalar(load.getStops()[range])) : None();
    ranges.items.emplace_back(Tuple{{scalar(start), stop}});
    aligned.items.emplace_back(Number(size == 1 || isAligned(start, size)));
  }
  const Summary &summary = summaryOf(tensor, block);
  e.builder.setInsertionPointAfter(load);
  Object bounds = evaluator.callPrelude(
      "_bounds", {summary.low, summary.high, ranges, block, aligned});
  auto end = [&](size_t which) {
    return bounds.as<Tuple>()->items[which].as<Number>()->ir;
  };
  auto bounded = e.create<tile::BoundedOp>(load.getType(), load.getResult(),
                                           end(0), end(1));
  load.getResult().replaceAllUsesExcept(bounded, bounded);
}

void Summaries::boundLoads(tile::GridOp grid) {
  // The tiles that intervals can follow from a predicate.
  SetVector<Operation *> reached;
  grid.walk([&](tile::HiddenOp hidden) { reached.insert(hidden); });
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next];
    if (op->hasTrait<OpTrait::Elementwise>() ||
        isa<tile::HiddenOp, tile::BroadcastOp, tile::ReshapeOp,
            tile::TransposeOp, tile::ExtractOp>(op))
      for (Value operand : op->getOperands())
        if (isa<RankedTensorType>(operand.getType()) &&
            operand.getDefiningOp() &&
            getElementTypeOrSelf(operand).isInteger())
          reached.insert(operand.getDefiningOp());
  }
  for (Operation *op : reached)
    if (auto load = dyn_cast<tile::LoadOp>(op))
      if (std::optional<Tensor> tensor = e.readOnlyTensorOf(load.getView()))
        bound(load, *tensor);
}

void Summaries::launch() {
  for (const Summary &summary : summaries)
    evaluator.callPrelude("_summarise", {summary.tensor, summary.block,
                                         summary.low, summary.high});
}

} // namespace attile::frontend
