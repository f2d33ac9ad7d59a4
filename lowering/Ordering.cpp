#include "lowering/Ordering.h"

#include "dialect/Views.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace attile;

/// `index` before it was made to fit 32 bits. Where that changed it, it is
/// outside every tensor.
static Value unsaturated(Value index) {
  Operation *op = index.getDefiningOp();
  bool saturates =
      isa_and_present<arith::MinSIOp, arith::MaxSIOp>(op) &&
      getConstantIntValue(op->getOperand(1)) ==
          (isa<arith::MinSIOp>(op) ? tile::MaxIndex : -tile::MaxIndex);
  return saturates || isa_and_present<arith::TruncIOp>(op)
             ? unsaturated(op->getOperand(0))
             : index;
}

/// By how much `index` changes when the counter of `loop` grows by one, if that
/// is a constant. It is kept small, so that an index which wraps around must
/// first leave its tensor, which is an error.
static std::optional<int64_t> slopeOf(Value index, scf::ForOp loop,
                                      unsigned depth = 8) {
  constexpr int64_t Steepest = 1 << 16;
  if (index == loop.getInductionVar())
    return 1;
  if (loop.isDefinedOutsideOfLoop(index))
    return 0;
  Operation *op = index.getDefiningOp();
  if (isa_and_present<arith::ExtSIOp>(op))
    return slopeOf(op->getOperand(0), loop, depth);
  if (depth == 0 ||
      !isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return std::nullopt;
  auto a = slopeOf(op->getOperand(0), loop, depth - 1),
       b = slopeOf(op->getOperand(1), loop, depth - 1);
  if (!a || !b)
    return std::nullopt;
  if (!isa<arith::MulIOp>(op) || (a == 0 && b == 0))
    return isa<arith::AddIOp>(op) ? *a + *b : *a - *b;
  std::optional<int64_t> factor = getConstantIntValue(op->getOperand(1));
  if (!factor || *factor < -Steepest || *factor > Steepest ||
      std::abs(*a * *factor) > Steepest)
    return std::nullopt;
  return *a * *factor;
}

/// Whether each step of `loop` takes `store` clear of all the other steps.
static bool movesOn(tile::StoreOp store, scf::ForOp loop) {
  SmallVector<int64_t> sizes(store.getIndices().size(), 1);
  for (auto [axis, size] : llvm::zip_equal(store.getAxes(), store.getBox()))
    sizes[axis] = size;
  return loop.isDefinedOutsideOfLoop(store.getView()) &&
         llvm::any_of(llvm::zip_equal(store.getIndices(), sizes), [&](auto at) {
           auto [index, size] = at;
           return std::abs(slopeOf(unsaturated(index), loop).value_or(0)) >=
                  size;
         });
}

/// Whether a later step of a loop may bring `access` to the same memory.
static bool mayReturn(Operation *access) {
  auto store = dyn_cast<tile::StoreOp>(access);
  for (Operation *outer = access; outer; outer = outer->getParentOp())
    if (auto loop = dyn_cast<scf::ForOp>(outer);
        isa<LoopLikeOpInterface>(outer) &&
        !(store && loop && movesOn(store, loop)))
      return true;
  return false;
}

bool lowering::needsOrdering(Value view) {
  SmallVector<Operation *> accesses = tile::accessesOf(view);
  bool onlyAdds = llvm::all_of(accesses, [](Operation *access) {
    auto store = dyn_cast<tile::StoreOp>(access);
    auto scatter = dyn_cast<tile::ScatterOp>(access);
    return (store && store.getAdd()) || (scatter && scatter.getAdd());
  });
  return tile::isWritten(view) && !onlyAdds &&
         (accesses.size() > 1 || mayReturn(accesses.front()));
}
