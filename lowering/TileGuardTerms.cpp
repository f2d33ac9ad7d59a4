// Speeds up the *terms* that scores gather under a mask, as in
// `s + table[i - j]`, for the tiles whose mask is true everywhere.
//
// There, elements that have one address are one load, and a gather through a
// row's and a column's indices, such as `bias[i, j]`, is a box that can be
// copied. The branch goes on as far as the scores, so that what is gathered is
// never all in registers.

#include "dialect/Views.h"
#include "lowering/Intervals.h"
#include "lowering/Passes.h"
#include "lowering/Slopes.h"

#include "mlir/Analysis/TopologicalSortUtils.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEGUARDTERMSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// The operations that make the other operands of `end` for it alone, in order,
/// and then `end`. Masks and scores are not among them.
static SetVector<Operation *> termsOf(Operation *end,
                                      const DenseSet<Value> &scores) {
  SetVector<Operation *> terms;
  terms.insert(end);
  for (size_t next = 0; next < terms.size(); ++next) {
    for (Value operand : terms[next]->getOperands()) {
      Operation *op = operand.getDefiningOp();
      if (op && op->getBlock() == end->getBlock() && op->hasOneUse() &&
          isa<RankedTensorType>(operand.getType()) &&
          !getElementTypeOrSelf(operand).isInteger(1) &&
          !scores.contains(operand) &&
          (isa<tile::GatherOp>(op) ? !tile::isWritten(op->getOperand(0))
                                   : op->hasTrait<OpTrait::Elementwise>()))
        terms.insert(op);
    }
  }
  return topologicalSort(terms);
}

/// Reads as a box what `gather` would if its mask were all true, or returns
/// null. Narrows `isUsed` to where the box is inside its tensor, and reads
/// nothing elsewhere.
static Value loadAsBox(Emitter &emit, tile::GatherOp gather, Value &isUsed) {
  RankedTensorType type = gather.getType();
  if (type.getRank() != 2)
    return {};
  // For each range, its axis of the tensor and of the tile.
  SmallVector<int32_t> axes, places;
  SmallVector<int64_t> reaches;
  for (auto [axis, index] : llvm::enumerate(gather.getIndices())) {
    std::optional<int> down = slopeOf(index, 0), across = slopeOf(index, 1);
    if (!down || !across || *down + *across > 1)
      return {};
    reaches.push_back(*down * (type.getDimSize(0) - 1) +
                      *across * (type.getDimSize(1) - 1));
    if (*down + *across == 1) {
      axes.push_back(static_cast<int32_t>(axis));
      places.push_back(*across);
    }
  }
  if (places.empty() || places.size() > 2 ||
      (places.size() == 2 && places[0] == places[1]))
    return {};

  Intervals intervals(emit);
  Emitter::Values starts;
  for (auto [axis, index] : llvm::enumerate(gather.getIndices())) {
    Interval bounds = intervals.of(index);
    Value extent =
        tile::ExtentOp::create(emit, emit.getI32Type(), gather.getView(), axis);
    isUsed = emit.both(isUsed, emit.within(bounds.low, extent));
    isUsed = emit.both(isUsed, emit.within(bounds.high, extent));
    // Only bounds that are tight say where the box starts.
    isUsed = emit.both(
        isUsed, emit.eq(emit.sub(bounds.high, bounds.low), reaches[axis]));
    starts.push_back(bounds.low);
  }

  SmallVector<int64_t> box, placed(2, 1);
  for (int32_t place : places)
    box.push_back(placed[place] = type.getDimSize(place));
  // A copy wants stops that the host knows, so the start empties the box.
  Emitter::Values stops(axes.size(), emit.i32(tile::MaxIndex));
  starts[axes[0]] = emit.select(isUsed, starts[axes[0]], stops[0]);
  Value loaded = tile::LoadOp::create(emit, type.clone(box), gather.getView(),
                                      starts, stops, axes);
  if (!llvm::is_sorted(places))
    return tile::TransposeOp::create(emit, type, loaded, places);
  return emit.createOrFold<tile::BroadcastOp>(
      type, emit.createOrFold<tile::ReshapeOp>(type.clone(placed), loaded));
}

/// Replaces `terms`, and returns the new result of the last.
static Value guard(ArrayRef<Operation *> terms) {
  Emitter emit(terms.back());
  Value end = terms.back()->getResult(0), all = emit.truth(true);
  IRMapping boxes;
  for (Operation *op : terms) {
    if (auto gather = dyn_cast<tile::GatherOp>(op)) {
      Value isUsed = Intervals(emit).of(gather.getValid()).low;
      if (Value box = loadAsBox(emit, gather, isUsed))
        boxes.map(gather.getResult(), box);
      all = emit.both(isUsed, all);
    }
  }
  auto repeat = [&](IRMapping clones, bool isMasked) {
    for (Operation *op : terms) {
      if (clones.contains(op->getResult(0)))
        continue;
      auto gather = dyn_cast<tile::GatherOp>(op);
      if (!gather) {
        emit.clone(*op, clones);
        continue;
      }
      if (!isMasked)
        clones.map(gather.getValid(),
                   emit.integer(gather.getValid().getType(), 1));
      cast<tile::GatherOp>(emit.clone(*op, clones)).setTerm(true);
    }
    return Emitter::Values{clones.lookup(end)};
  };
  Value guarded = emit.branch(
      all, end.getType(), [&] { return repeat(boxes, /*isMasked=*/false); },
      [&] { return repeat({}, /*isMasked=*/true); })[0];
  end.replaceAllUsesWith(guarded);
  for (Operation *op : llvm::reverse(terms))
    op->erase();
  return guarded;
}

namespace {
struct TileGuardTerms : lowering::impl::TileGuardTermsPassBase<TileGuardTerms> {
  void runOnOperation() override {
    // Products, and what elementwise operations make of them.
    DenseSet<Value> scores;
    auto isScore = [&](Value value) { return scores.contains(value); };
    getOperation().walk([&](Operation *op) {
      if (isa<tile::DotOp>(op))
        scores.insert(op->getResult(0));
      if (!op->hasTrait<OpTrait::Elementwise>() || op->getNumResults() != 1 ||
          llvm::none_of(op->getOperands(), isScore) ||
          !op->getParentOfType<LoopLikeOpInterface>())
        return;
      SetVector<Operation *> terms = termsOf(op, scores);
      scores.insert(llvm::any_of(terms, llvm::IsaPred<tile::GatherOp>)
                        ? guard(terms.getArrayRef())
                        : op->getResult(0));
    });
  }
};
} // namespace
