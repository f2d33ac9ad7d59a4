// The Partitioner's operations that move elements between threads. Each writes
// its tiles to one scratch buffer in row-major order, and reads back what it
// needs; they differ only in the offsets that they read.

#include "lowering/Partitioner.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

Value Partitioner::rowMajor(Emitter &emit, ValueRange positions, Shape shape) {
  Value offset = positions.front();
  for (auto [position, size] :
       llvm::drop_begin(llvm::zip_equal(positions, shape)))
    offset = emit.add(emit.mul(offset, size), position);
  return offset;
}

/// The address of each element of a share, and -1 for its padding.
Value Partitioner::offsetsOf(Emitter &emit, Shape shape, const Layout &layout,
                             Addressing address) {
  Emitter::Values positions;
  for (unsigned axis : llvm::seq<unsigned>(shape.size()))
    positions.push_back(position(emit, shape, layout, axis));
  Value offsets = address(positions);
  return shape.empty()
             ? offsets
             : emit.select(insideTile(emit, shape, layout), offsets, -1);
}

Partitioner::Piece Partitioner::pieceOf(Value whole) {
  Layout layout = layouts.naturalOrUsual(whole);
  return {share(whole, layout), llvm::to_vector(shapeOf(whole.getType())),
          layout};
}

/// Joins `parts` along `axis` in the scratch buffer, just before `at`. Then
/// each element of `result` is read from the offset that `source` gives.
Value Partitioner::exchange(Operation *at, ArrayRef<Piece> parts, unsigned axis,
                            Type result, const Layout &layout,
                            Addressing source) {
  SmallVector<int64_t> joined = parts.front().shape;
  for (const Piece &part : parts.drop_front())
    joined[axis] += part.shape[axis];

  Emitter emit(at);
  int64_t count = ShapedType::getNumElements(joined), atOnce = count;
  int64_t size = sched::bytesOf(getElementTypeOrSelf(result));
  int64_t warps = team.groups * sched::WarpsPerGroup;
  if (!scratch)
    scratch = declareRing(grid, at->getLoc(), "exchange", size,
                          emit.getI8Type(), warps, warps);
  if (means.thrift == Thrift::Overlaid) {
    scratch->setAttr(OverlaidAttribute, emit.getUnitAttr());
    atOnce = std::min(count, means.sharedBytes / 2 / size);
  }
  if (atOnce * size > scratch.getType().getShape().front())
    scratch->setLoc(at->getLoc());
  grow(scratch, atOnce * size);

  auto tile = dyn_cast<RankedTensorType>(result);
  Value read;
  for (int64_t first = 0; first < count; first += atOnce) {
    auto inBuffer = [&](Value offsets) {
      if (atOnce == count)
        return offsets;
      offsets = emit.sub(offsets, first);
      return emit.select(emit.within(offsets, atOnce), offsets, -1);
    };
    Slot slot = Slot::advance(emit, scratch);
    slot.waitFree(emit);
    int64_t start = 0;
    for (const Piece &part : parts) {
      Value offsets = inBuffer(offsetsOf(
          emit, part.shape, part.layout, [&](Emitter::Values positions) {
            positions[axis] = emit.add(positions[axis], start);
            return rowMajor(emit, positions, joined);
          }));
      once(emit, part.layout, [&] {
        sched::ScatterOp::create(emit, part.share, scratch, slot.index,
                                 offsets);
      });
      start += part.shape[axis];
    }
    slot.publish(emit);
    slot.waitFull(emit);
    Value offsets = inBuffer(offsetsOf(emit, shapeOf(result), layout, source));
    Value found = sched::GatherOp::create(
        emit, tile ? team.shareOf(tile, layout) : result, scratch, slot.index,
        offsets);
    slot.release(emit);
    read = read ? emit.select(emit.lt(offsets, 0), read, found) : found;
  }
  return read;
}

/// The elements of `piece`, in their order, as a tile of `shape`.
Value Partitioner::relay(Operation *at, const Piece &piece, Shape shape,
                         const Layout &layout) {
  Emitter emit(at);
  return exchange(
      at, piece, 0,
      RankedTensorType::get(shape, getElementTypeOrSelf(piece.share)), layout,
      [&](const Emitter::Values &positions) {
        return rowMajor(emit, positions, shape);
      });
}

/// The share of `whole` in a layout that it is not made in.
Value Partitioner::convert(Value whole, const Layout &layout) {
  Operation *op = whole.getDefiningOp();
  Emitter emit(op);
  Layout natural = layouts.natural(whole);
  if (layout != totalOf(layout) || layout == totalOf(natural)) {
    Value source =
        share(whole, layout != totalOf(layout) ? totalOf(layout) : natural);
    return sched::RelayoutOp::create(emit, typeOf(whole, layout), source);
  }
  return relay(op, pieceOf(whole), shapeOf(whole.getType()), layout);
}

Value Partitioner::makeExtract(tile::ExtractOp op, const Layout &layout) {
  Emitter emit(op);
  return exchange(
      op, pieceOf(op.getSource()), 0, op.getType(), layout,
      [&](Emitter::Values positions) {
        positions.resize(op.getOffsets().size(), emit.i32(0));
        for (auto [position, offset, step] :
             llvm::zip_equal(positions, op.getOffsets(), op.getSteps()))
          position = emit.add(emit.mul(position, step), offset);
        return rowMajor(emit, positions, op.getSource().getType().getShape());
      });
}

Value Partitioner::makeConcat(tile::ConcatOp op, const Layout &layout) {
  Emitter emit(op);
  auto parts = llvm::map_to_vector<2>(
      op.getParts(), [&](Value part) { return pieceOf(part); });
  return exchange(op, parts, op.getAxis(), op.getType(), layout,
                  [&](const Emitter::Values &positions) {
                    return rowMajor(emit, positions, op.getType().getShape());
                  });
}
