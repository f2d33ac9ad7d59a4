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

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEGUARDTERMSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Products, and what elementwise operations make of them.
static DenseSet<Value> findScores(Operation *launch) {
  DenseSet<Value> scores;
  launch->walk([&](Operation *op) {
    if (isa<tile::DotOp>(op) ||
        (op->hasTrait<OpTrait::Elementwise>() &&
         llvm::any_of(op->getOperands(),
                      [&](Value operand) { return scores.contains(operand); })))
      scores.insert_range(op->getResults());
  });
  return scores;
}

/// The operations that lead from `gather` to scores, if nothing else needs
/// what they make on the way.
static SmallVector<Operation *> pathToScores(tile::GatherOp gather,
                                             const DenseSet<Value> &scores) {
  SmallVector<Operation *> path;
  for (Operation *op = gather;; op = *op->user_begin()) {
    if (op->getBlock() != gather->getBlock() || op->getNumResults() != 1 ||
        (isa<tile::GatherOp>(op) ? tile::isWritten(op->getOperand(0))
                                 : !op->hasTrait<OpTrait::Elementwise>()))
      return {};
    path.push_back(op);
    if (scores.contains(op->getResult(0)))
      return path;
    if (!op->hasOneUse())
      return {};
  }
}

/// The axes of a tile of indices along which it counts up by one, each as often
/// as it is added. Nothing if it is not a sum of scalars and of such counts.
static std::optional<SmallVector<size_t, 2>> countedAxes(Value index,
                                                         int depth = 8) {
  Operation *op = index.getDefiningOp();
  if (isa_and_present<tile::SplatOp, arith::ConstantOp>(op))
    return SmallVector<size_t, 2>();
  if (isa_and_present<tile::IotaOp>(op))
    return SmallVector<size_t, 2>{0};
  if (depth == 0 ||
      !isa_and_present<arith::AddIOp, tile::BroadcastOp, tile::ReshapeOp>(op))
    return std::nullopt;
  SmallVector<size_t, 2> axes;
  for (Value operand : op->getOperands()) {
    auto own = countedAxes(operand, depth - 1);
    if (!own)
      return std::nullopt;
    ArrayRef<int64_t> from = tile::shapeOf(operand.getType()),
                      to = tile::shapeOf(index.getType());
    for (size_t axis : *own) {
      int64_t size = from[axis];
      if (isa<tile::ReshapeOp>(op))
        axis = llvm::find(to, llvm::product_of(from)) - to.begin();
      if (axis == to.size() || to[axis] != size)
        return std::nullopt;
      axes.push_back(axis);
    }
  }
  return axes;
}

/// Reads as a box what `gather` would if its mask were all true, or returns
/// null. Narrows `isUsed` to where the box is inside its tensor, and reads
/// nothing elsewhere.
static Value loadAsBox(Emitter &emit, tile::GatherOp gather, Value &isUsed) {
  RankedTensorType type = gather.getType();
  // For each range, its axis of the tensor and of the tile.
  SmallVector<int32_t> axes, places;
  for (auto [axis, index] : llvm::enumerate(gather.getIndices())) {
    auto counted = countedAxes(index);
    if (!counted || counted->size() > 1)
      return {};
    axes.append(counted->size(), static_cast<int32_t>(axis));
    llvm::append_range(places, *counted);
  }
  if (type.getRank() != 2 || places.empty() || places.size() > 2 ||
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

/// Returns what replaces the end of `path`.
static Value guard(tile::GatherOp gather, ArrayRef<Operation *> path) {
  Emitter emit(path.back());
  Value valid = gather.getValid(), end = path.back()->getResult(0);
  auto follow = [&](Value mask, Value loaded) {
    IRMapping clones;
    clones.map(valid, mask);
    if (loaded)
      clones.map(gather.getResult(), loaded);
    for (Operation *op : path.drop_front(loaded ? 1 : 0))
      if (auto term = dyn_cast<tile::GatherOp>(emit.clone(*op, clones)))
        term.setTerm(true);
    return Emitter::Values{clones.lookup(end)};
  };
  Value all = Intervals(emit).of(valid).low;
  Value box = loadAsBox(emit, gather, all);
  return emit.branch(
      all, end.getType(),
      [&] { return follow(emit.integer(valid.getType(), 1), box); },
      [&] { return follow(valid, {}); })[0];
}

namespace {
struct TileGuardTerms : lowering::impl::TileGuardTermsPassBase<TileGuardTerms> {
  void runOnOperation() override {
    DenseSet<Value> scores = findScores(getOperation());
    SmallVector<tile::GatherOp> gathers;
    getOperation().walk([&](tile::GatherOp gather) {
      if (gather->getParentOfType<LoopLikeOpInterface>())
        gathers.push_back(gather);
    });
    SetVector<Operation *> replaced;
    for (tile::GatherOp gather : gathers) {
      if (replaced.contains(gather))
        continue;
      SmallVector<Operation *> path = pathToScores(gather, scores);
      if (path.empty())
        continue;
      Value guarded = guard(gather, path);
      path.back()->getResult(0).replaceAllUsesWith(guarded);
      scores.insert(guarded);
      replaced.insert_range(path);
      for (Operation *op : path)
        op->dropAllReferences();
    }
    for (Operation *op : replaced)
      op->erase();
  }
};
} // namespace
