// The Partitioner's loads and stores, and the rings that feed its dots.

#include "lowering/Partitioner.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using tile::shapeOf;

/// Makes a range of `access` stop no later than `size` positions from its
/// start.
static void clip(Emitter &emit, tile::AccessOpInterface access, unsigned range,
                 int64_t size) {
  Value start = access.getIndices()[access.getAxes()[range]];
  access.getStopsMutable()[range].set(
      emit.min(access.getStops()[range], emit.add(start, size)));
}

/// Makes `access` start `offset` further along one of its ranges.
static void shift(Emitter &emit, tile::AccessOpInterface access, unsigned range,
                  Emitter::Term offset) {
  OpOperand &start = access.getIndicesMutable()[access.getAxes()[range]];
  start.set(emit.add(start.get(), offset));
}

/// Turns a new access to a whole tile of `shape` into one to this group's
/// share.
void Partitioner::narrowToShare(Emitter &emit, tile::AccessOpInterface access,
                                Shape shape, const Layout &layout) {
  OpBuilder::InsertionGuard guard(emit);
  emit.setInsertionPoint(access);
  for (auto [range, letter, size] : llvm::enumerate(layout, shape)) {
    if (team.padded(letter, size) != size)
      clip(emit, access, range, size);
    shift(emit, access, range, corner(emit, letter, size));
  }
}

/// The part of a slot that holds this group's share of a tile of `shape`, or of
/// the tile's transpose.
Value Partitioner::window(Emitter &emit, Slot slot, Shape shape,
                          const Layout &layout, bool transposed) {
  SmallVector<int64_t> size, reach;
  Emitter::Values offsets;
  for (auto [letter, length] : llvm::zip_equal(layout, shape)) {
    size.push_back(team.share(letter, length));
    reach.push_back(team.padded(letter, length));
    offsets.push_back(corner(emit, letter, length));
  }
  if (transposed) {
    std::ranges::reverse(reach);
    std::ranges::reverse(offsets);
  }
  grow(slot.ring, reach);
  auto type = sched::WindowType::get(emit.getContext(), size,
                                     slot.ring.getType().getElementType());
  return sched::WindowOp::create(emit, type, slot.ring, slot.index, offsets,
                                 transposed);
}

/// Puts `whole` in a ring of its own, with zeros up to a multiple of 16 along
/// each axis: by a copy if it can, and otherwise from the groups' registers.
/// With one buffer for all, it is there only for the dot `user`.
Partitioner::Buffered &Partitioner::buffer(Value whole, tile::DotOp user) {
  bool isBrief = thrift == Thrift::OneBuffer;
  Value key = isBrief ? user : whole;
  if (auto *found = buffers.find(key); found != buffers.end())
    return *found->second;
  Operation *op = whole.getDefiningOp();
  auto load = dyn_cast<tile::LoadOp>(op);
  bool isCopied = routes.isCopied(op);
  Layout layout = layouts.naturalOrUsual(whole);
  // An axis of size one must be padded too, so it needs a letter.
  if (!isCopied && llvm::is_contained(layout, '-'))
    layout = {team.rows(shapeOf(whole.getType())[0]), 'c'};
  Value value = isCopied ? Value() : share(whole, layout);

  Emitter emit(isBrief ? user : op);
  Shape shape = shapeOf(whole.getType());
  int64_t warps = team.groups * sched::WarpsPerGroup;
  Type element = getElementTypeOrSelf(whole);
  sched::RingOp ring = isBrief ? sharedOperands.lookup(element) : nullptr;
  if (!ring)
    ring =
        declareRing(grid, op->getLoc(),
                    load && !isBrief ? tile::nameOf(load.getView()) : "operand",
                    shape, element, isCopied ? 1 : warps, warps);
  if (isBrief)
    sharedOperands[element] = ring;
  Slot slot = Slot::advance(emit, ring);
  slot.waitFree(emit);
  if (isCopied) {
    auto copy = sched::CopyInOp::create(emit, load.getView(), load.getIndices(),
                                        load.getStops(), load.getAxes(),
                                        slot.ring, slot.index);
    emit.setInsertionPoint(copy);
    for (auto [range, size] : llvm::enumerate(shape))
      if (size % 16 != 0)
        clip(emit, copy, range, size);
  } else {
    value = emit.select(insideTile(emit, shape, layout), value,
                        emit.zero(value.getType()));
    once(emit, layout, [&] {
      sched::WriteOp::create(emit, value, window(emit, slot, shape, layout));
    });
    sched::FenceOp::create(emit);
    slot.publish(emit);
  }
  return *(buffers[key] = std::make_unique<Buffered>(Buffered{slot, {}}));
}

/// Waits for each buffer just before its first use, and frees it after its
/// last.
void Partitioner::guardBuffers() {
  for (auto &[whole, buffered] : buffers) {
    Block *block = whole.getParentBlock();
    auto uses = llvm::map_to_vector(buffered->uses, [&](Operation *use) {
      return block->findAncestorOpInBlock(*use);
    });
    auto [first, last] = std::ranges::minmax(
        uses, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    Emitter emit(first);
    buffered->slot.waitFull(emit);
    emit.setInsertionPointAfter(last);
    buffered->slot.release(emit);
  }
}

Value Partitioner::makeDot(tile::DotOp op) {
  Layout layout = layouts.natural(op);
  Layout left{layout[0], 'c'}, right{'c', layout[1]};
  Value a = op.getA(), acc = op.getAcc() ? share(op.getAcc(), layout) : Value();
  Layout natural = layouts.natural(a);
  bool inRegisters = thrift == Thrift::OneBuffer ||
                     (!routes.isCopied(bufferedTileOf(a).getDefiningOp()) &&
                      (natural.empty() || natural == left));
  SmallVector<Buffered *, 2> read;
  if (inRegisters)
    a = share(a, left);
  else
    read.push_back(&buffer(bufferedTileOf(a)));
  read.push_back(&buffer(bufferedTileOf(op.getB()), op));

  Emitter emit(op);
  auto open = [&](Value operand, Buffered *buffered, const Layout &its) {
    return window(emit, buffered->slot, shapeOf(operand.getType()), its,
                  operand != untransposed(operand));
  };
  if (inRegisters)
    a = emit.select(insideTile(emit, op.getA().getType().getShape(), left, 1),
                    a, emit.zero(a.getType()));
  else
    a = open(a, read.front(), left);
  Value b = open(op.getB(), read.back(), right);
  auto dot = sched::DotOp::create(emit, typeOf(op, layout), a, b, acc);
  auto wait = sched::DotWaitOp::create(emit, dot.getType(), 0, dot.getResult());
  for (Buffered *buffered : read)
    buffered->uses.append({dot, wait});
  return wait.getResult(0);
}

Value Partitioner::makeLoad(tile::LoadOp op, const Layout &layout) {
  Emitter emit(op);
  if (routes.isCopied(op)) {
    Buffered &buffered = buffer(op);
    auto read =
        sched::ReadOp::create(emit, typeOf(op, layout),
                              window(emit, buffered.slot, op.getBox(), layout));
    buffered.uses.push_back(read);
    return read;
  }
  auto load = cast<tile::LoadOp>(emit.clone(*op));
  load.getResult().setType(typeOf(op, layout));
  narrowToShare(emit, load, op.getBox(), layout);
  return load;
}

void Partitioner::makeStore(tile::StoreOp op) {
  Layout layout = layouts.naturalOrUsual(op.getValue());
  if (routes.isCopied(op))
    return makeCopyOut(op, layout);
  Value value = layout.empty() ? op.getValue() : share(op.getValue(), layout);
  Emitter emit(op);
  once(emit, layout, [&] {
    auto store = cast<tile::StoreOp>(emit.clone(*op));
    store.getValueMutable().assign(value);
    narrowToShare(emit, store, op.getBox(), layout);
  });
}

/// Stages the share a few panels of one band at a time. A warp's rows lie at
/// the same bytes whatever the type, so all stores can use the same memory, and
/// no warp waits for another.
void Partitioner::makeCopyOut(tile::StoreOp op, const Layout &layout) {
  Value value = share(op.getValue(), layout);
  auto type = cast<RankedTensorType>(value.getType());
  Type element = type.getElementType();
  int64_t band = team.unit('r'),
          panel = sched::PanelBytes / sched::bytesOf(element);
  int64_t widest = routes.stagedPanels() * panel;
  sched::RingOp &ring = staging[element];
  if (!ring)
    ring =
        declareRing(grid, op.getLoc(), "staging", {team.groups * band, panel},
                    element, /*writers=*/0, /*readers=*/0);

  Emitter emit(op);
  auto open = [&](int64_t columns) -> Value {
    grow(ring, {band, columns});
    return sched::WindowOp::create(
        emit,
        sched::WindowType::get(emit.getContext(), {band, columns}, element),
        ring, emit.i32(0), ValueRange{emit.mul(group, band), emit.i32(0)},
        false);
  };
  for (int64_t row = 0; row < type.getDimSize(0); row += band) {
    for (int64_t column = 0; column < type.getDimSize(1); column += widest) {
      int64_t width = std::min(widest, type.getDimSize(1) - column);
      Value part = emit.createOrFold<tile::ExtractOp>(
          type.clone({band, width}), value, ArrayRef{row, column},
          ArrayRef<int64_t>{1, 1});
      sched::CopyWaitOp::create(emit);
      sched::WriteOp::create(emit, part, open(width));
      sched::FenceOp::create(emit);
      auto copy = sched::CopyOutOp::create(emit, open(width), op.getView(),
                                           op.getIndices(), op.getStops(),
                                           op.getAxes(), op.getAdd());
      narrowToShare(emit, copy, op.getBox(), layout);
      OpBuilder::InsertionGuard guard(emit);
      emit.setInsertionPoint(copy);
      shift(emit, copy, 0, row);
      shift(emit, copy, 1, column);
    }
  }
}

Value Partitioner::makeGather(tile::GatherOp op, const Layout &layout) {
  auto indices = llvm::map_to_vector(
      op.getIndices(), [&](Value index) { return share(index, layout); });
  Value valid = share(op.getValid(), layout);
  Emitter emit(op);
  valid = emit.both(valid, insideTile(emit, op.getType().getShape(), layout));
  return tile::GatherOp::create(emit, typeOf(op, layout), op.getView(), valid,
                                indices);
}

void Partitioner::makeScatter(tile::ScatterOp op) {
  Layout layout = layouts.naturalOrUsual(op.getValue());
  auto indices = llvm::map_to_vector(
      op.getIndices(), [&](Value index) { return share(index, layout); });
  Value value = share(op.getValue(), layout),
        valid = share(op.getValid(), layout);
  Emitter emit(op);
  valid = emit.both(
      valid, insideTile(emit, op.getValue().getType().getShape(), layout));
  once(emit, layout, [&] {
    tile::ScatterOp::create(emit, value, op.getView(), valid, indices,
                            op.getAdd());
  });
}
