// The Partitioner's operations that move elements between threads. Each writes
// its tiles to one scratch buffer in row-major order, and reads back what it
// needs; they differ only in the positions that they read.

#include "lowering/Partitioner.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

/// Rows that fill the banks a whole number of times are kept a little apart, or
/// a warp's rows would all meet there.
static int64_t pitchOf(Shape shape, Type element) {
  constexpr int64_t Gap = 8;
  bool fillsBanks =
      shape.back() * sched::bytesOf(element) % sched::PanelBytes == 0;
  return shape.back() + (shape.size() > 1 && fillsBanks ? Gap : 0);
}

static Value rowMajor(Emitter &emit, ValueRange positions, Shape shape,
                      int64_t pitch) {
  Value offset = positions.front();
  for (size_t axis : llvm::seq<size_t>(1, shape.size()))
    offset = emit.add(
        emit.mul(offset, axis + 1 == shape.size() ? pitch : shape[axis]),
        positions[axis]);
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
/// each element of `result` is read from the position that `move` makes of its
/// own, in the joined tile; or with no `move`, in their order.
Value Partitioner::exchange(Operation *at, ArrayRef<Piece> parts, unsigned axis,
                            Type result, const Layout &layout,
                            function_ref<void(Emitter::Values &)> move) {
  SmallVector<int64_t> joined = parts.front().shape;
  for (const Piece &part : parts.drop_front())
    joined[axis] += part.shape[axis];

  Emitter emit(at);
  Shape from = move ? Shape(joined) : shapeOf(result);
  bool keepsRows = from.back() == joined.back();
  int64_t pitch = keepsRows && means.thrift == Thrift::None
                      ? pitchOf(joined, getElementTypeOrSelf(result))
                      : joined.back();
  auto source = [&](Emitter::Values positions) {
    if (move)
      move(positions);
    return rowMajor(emit, positions, from, keepsRows ? pitch : from.back());
  };
  int64_t count = llvm::product_of(llvm::drop_end(joined)) * pitch,
          atOnce = count;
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
            return rowMajor(emit, positions, joined, pitch);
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
  return exchange(
      at, piece, 0,
      RankedTensorType::get(shape, getElementTypeOrSelf(piece.share)), layout);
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
  return exchange(op, pieceOf(op.getSource()), 0, op.getType(), layout,
                  [&](Emitter::Values &positions) {
                    positions.resize(op.getOffsets().size(), emit.i32(0));
                    for (auto [position, offset, step] : llvm::zip_equal(
                             positions, op.getOffsets(), op.getSteps()))
                      position = emit.add(emit.mul(position, step), offset);
                  });
}

Value Partitioner::makeConcat(tile::ConcatOp op, const Layout &layout) {
  auto parts = llvm::map_to_vector<2>(
      op.getParts(), [&](Value part) { return pieceOf(part); });
  return exchange(op, parts, op.getAxis(), op.getType(), layout);
}
