// Only matrices are copied. So where a tile of three axes is read from memory
// just to be reshaped to a product's operand, as a window of an image is, or
// several pages of keys, the matrix is read instead.

#include "lowering/Emitter.h"
#include "lowering/Passes.h"
#include "lowering/Routes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_TILEFLATTENLOADSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

static bool isMultiplied(Operation *op) {
  return llvm::any_of(op->getUsers(), [](Operation *user) {
    return isa<tile::DotOp>(user) ||
           (isa<tile::TransposeOp, arith::ExtFOp, arith::TruncFOp>(user) &&
            isMultiplied(user));
  });
}

/// A stack of one load for each position along the first axis, if those can be
/// copied and are few.
static Value flatten(tile::LoadOp load, RankedTensorType matrix) {
  constexpr int64_t MostPieces = 16;
  ArrayRef<int64_t> box = load.getBox();
  if (box[0] > MostPieces || box[1] % 8 != 0 || matrix.getDimSize(0) % 16 != 0)
    return {};
  Emitter emit(load);
  ArrayRef<int32_t> axes = load.getAxes();
  Value first = load.getIndices()[axes[0]];
  Value count = emit.sub(emit.max(load.getStops().front(), first), first);
  Emitter::Values pieces;
  for (int64_t step : llvm::seq(box[0])) {
    Emitter::Values indices(load.getIndices()),
        stops(load.getStops().drop_front());
    indices[axes[0]] = emit.add(first, step);
    // One that is not valid has no rows.
    stops[0] =
        emit.select(emit.lt(emit.i32(step), count), stops[0], indices[axes[1]]);
    pieces.push_back(tile::LoadOp::create(emit, matrix.clone(box.drop_front()),
                                          load.getView(), indices, stops,
                                          axes.drop_front()));
  }
  return emit.createOrFold<tile::ConcatOp>(matrix, pieces, 0);
}

static Value flatten(tile::GatherOp gather, RankedTensorType matrix) {
  Emitter emit(gather);
  auto flat = [&](Value tile) {
    return emit.createOrFold<tile::ReshapeOp>(
        matrix.clone(getElementTypeOrSelf(tile)), tile);
  };
  Value valid = flat(gather.getValid());
  return tile::GatherOp::create(emit, matrix, gather.getView(), valid,
                                llvm::map_to_vector(gather.getIndices(), flat));
}

static void flatten(tile::ReshapeOp op) {
  ArrayRef<int64_t> from = op.getSource().getType().getShape();
  Operation *source = op.getSource().getDefiningOp();
  if (!isa_and_present<tile::LoadOp, tile::GatherOp>(source) ||
      !source->hasOneUse() || !isMultiplied(op) || from.size() != 3 ||
      op.getType().getShape() != ArrayRef{from[0] * from[1], from[2]} ||
      !tile::isAligned(source->getOperand(0)) ||
      tile::isWritten(source->getOperand(0)))
    return;
  Value matrix;
  if (auto load = dyn_cast<tile::LoadOp>(source))
    matrix = flatten(load, op.getType());
  else if (llvm::isPowerOf2_64(from[1]))
    matrix = flatten(cast<tile::GatherOp>(source), op.getType());
  if (!matrix)
    return;
  op.replaceAllUsesWith(matrix);
  op.erase();
  source->erase();
}

namespace {
struct TileFlattenLoads
    : lowering::impl::TileFlattenLoadsPassBase<TileFlattenLoads> {
  void runOnOperation() override {
    getOperation().walk([](tile::ReshapeOp op) { flatten(op); });
  }
};
} // namespace
