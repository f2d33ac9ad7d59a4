// The Partitioner's loads and stores.

#include "lowering/Partitioner.h"

#include "dialect/Views.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

/// Makes a range of `access` stop no later than `size` positions from its
/// start.
void Partitioner::clip(Emitter &emit, tile::AccessOpInterface access,
                       unsigned range, int64_t size) {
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
  for (const auto &[range, axis, size] : llvm::enumerate(layout, shape)) {
    if (team.padded(axis, size) != size)
      clip(emit, access, range, size);
    shift(emit, access, range, corner(emit, axis, size));
  }
}

/// If only one side of a branch uses `loaded`, moves `emit` there. So a step
/// that needs no mask reads none.
void Partitioner::deferToBranch(Emitter &emit, Value loaded) {
  Block *side = nullptr;
  for (Operation *user : loaded.getUsers()) {
    auto branch = dyn_cast<scf::IfOp>(user->getParentOp());
    // Others may want it, in a buffer or another layout, where it is defined.
    bool takesAsItIs = user->hasTrait<OpTrait::Elementwise>() ||
                       isa<tile::ReshapeOp, tile::BroadcastOp>(user);
    if (!takesAsItIs || !branch ||
        branch->getBlock() != loaded.getParentBlock() ||
        (side && side != user->getBlock()))
      return;
    side = user->getBlock();
  }
  if (side)
    emit.setInsertionPointToStart(side);
}

Value Partitioner::makeLoad(tile::LoadOp op, const Layout &layout) {
  Emitter emit(op);
  if (!tile::isWritten(op.getView()))
    deferToBranch(emit, op);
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
  int64_t band = team.rows().map.unit(),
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
        /*transposed=*/false, /*padded=*/false);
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
                                indices, op.getTerm());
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
