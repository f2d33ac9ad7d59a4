// On a GPU an access cannot stop the kernel: it is clipped to its tensor. This
// pass puts an assert before each, to report what was clipped. It then rewrites
// an access through a slice as one to the tensor itself, clipped to the slice.

#include "dialect/Views.h"
#include "lowering/Emitter.h"
#include "lowering/Passes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILECHECKBOUNDSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {
/// The part of one axis of a tensor that a view shows. No offset: all of it.
struct Bounds {
  Value offset;
  Value extent;
};

class Checker {
public:
  void check(tile::SliceOp slice);
  void check(tile::AccessOpInterface access);
  template <typename OpT>
  void checkIndexTiles(OpT op);
  Bounds boundsOf(Emitter &emit, Value view, unsigned axis);

private:
  DenseMap<Operation *, Bounds> slices;
};
} // namespace

static void require(Emitter &emit, Value condition, StringRef what, Value view,
                    unsigned axis, ValueRange values) {
  tile::AssertOp::create(emit, condition, tile::outsideFormat(what, view, axis),
                         values, /*bounds=*/true);
}

Bounds Checker::boundsOf(Emitter &emit, Value view, unsigned axis) {
  while (auto slice = view.getDefiningOp<tile::SliceOp>()) {
    if (slice.getAxis() == axis)
      return slices.at(slice);
    view = slice.getView();
  }
  return {{}, tile::ExtentOp::create(emit, emit.getI32Type(), view, axis)};
}

void Checker::check(tile::SliceOp slice) {
  Emitter emit(slice);
  Bounds outer = boundsOf(emit, slice.getView(), slice.getAxis());
  Value start = slice.getStart(), stop = slice.getStop();
  Value fits = emit.both(emit.ge(start, 0), emit.le(start, stop));
  fits = emit.both(fits, emit.le(stop, outer.extent));
  require(emit, fits, "the slice {}:{}", slice.getView(), slice.getAxis(),
          {start, stop, outer.extent});
  Value offset = emit.select(fits, start, 0);
  slices[slice] = {outer.offset ? emit.add(offset, outer.offset) : offset,
                   emit.select(fits, emit.sub(stop, start), 0)};
}

void Checker::check(tile::AccessOpInterface access) {
  Emitter emit(access);
  Value view = access.getView();
  Value isEmpty = emit.truth(false);
  for (auto [axis, stop] : llvm::zip_equal(access.getAxes(), access.getStops()))
    isEmpty = emit.either(emit.ge(access.getIndices()[axis], stop), isEmpty);

  for (auto [axis, operand] : llvm::enumerate(access.getIndicesMutable())) {
    Bounds bounds = boundsOf(emit, view, axis);
    Value first = operand.get(), worst = first;
    const auto *range = llvm::find(access.getAxes(), axis);
    OpOperand *stop = nullptr;
    if (range != access.getAxes().end()) {
      auto number = static_cast<unsigned>(range - access.getAxes().begin());
      stop = &access.getStopsMutable()[number];
      Value end =
          emit.min(stop->get(), emit.add(first, access.getBox()[number]));
      worst = emit.select(emit.lt(first, 0), first, emit.sub(end, 1));
    }
    require(emit, emit.either(emit.within(worst, bounds.extent), isEmpty),
            "index {}", view, axis, {worst, bounds.extent});
    if (!bounds.offset)
      continue;
    // What starts outside the slice becomes an empty range, or the index -1.
    Value starts = emit.within(first, bounds.extent);
    operand.set(
        emit.select(starts, emit.add(first, bounds.offset), stop ? 0 : -1));
    if (stop)
      stop->set(emit.select(
          starts,
          emit.add(emit.max(emit.min(stop->get(), bounds.extent), 0),
                   bounds.offset),
          0));
  }
  access.getViewMutable().set(tile::rootOf(view));
}

/// The back end checks each element against the tensor, so an index that is
/// outside a slice is moved outside the tensor.
template <typename OpT>
void Checker::checkIndexTiles(OpT op) {
  Emitter emit(op);
  for (auto [axis, operand] : llvm::enumerate(op.getIndicesMutable()))
    if (Bounds bounds = boundsOf(emit, op.getView(), axis); bounds.offset)
      operand.set(emit.select(emit.within(operand.get(), bounds.extent),
                              emit.add(operand.get(), bounds.offset), -1));
  op.getViewMutable().set(tile::rootOf(op.getView()));
}

namespace {
struct TileCheckBounds
    : lowering::impl::TileCheckBoundsPassBase<TileCheckBounds> {
  void runOnOperation() override {
    Checker checker;
    SmallVector<Operation *> slices;
    getOperation().walk([&](Operation *op) {
      if (auto slice = dyn_cast<tile::SliceOp>(op)) {
        checker.check(slice);
        slices.push_back(op);
      } else if (auto access = dyn_cast<tile::AccessOpInterface>(op)) {
        checker.check(access);
      } else if (auto gather = dyn_cast<tile::GatherOp>(op)) {
        checker.checkIndexTiles(gather);
      } else if (auto scatter = dyn_cast<tile::ScatterOp>(op)) {
        checker.checkIndexTiles(scatter);
      } else if (auto extent = dyn_cast<tile::ExtentOp>(op)) {
        Emitter emit(op);
        extent.replaceAllUsesWith(
            checker.boundsOf(emit, extent.getView(), extent.getAxis()).extent);
        extent.erase();
      }
    });
    for (Operation *slice : llvm::reverse(slices))
      slice->erase();
  }
};
} // namespace
