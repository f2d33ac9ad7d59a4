// The Partitioner's tiles that lie in rings, and the dots that read them. Each
// has zeros up to a multiple of 16 along each axis, however it got there.

#include "lowering/Partitioner.h"

#include "dialect/Views.h"
#include "lowering/RowGathers.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"

#include <numeric>

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using sched::WarpsPerGroup;
using tile::shapeOf;

/// The part of a slot that holds this group's share of a tile of `shape`, or of
/// the tile's transpose. The tile lies from `start` on.
Value Partitioner::window(Emitter &emit, Slot slot, Shape shape,
                          const Layout &layout, bool transposed, Shape start) {
  SmallVector<int64_t> size, reach;
  Emitter::Values offsets;
  for (auto [axis, length] : llvm::zip_equal(layout, shape)) {
    size.push_back(team.share(axis, length));
    reach.push_back(team.padded(axis, length));
    offsets.push_back(corner(emit, axis, length));
  }
  bool isPadded = Shape(reach) != shape;
  if (transposed) {
    std::ranges::reverse(reach);
    std::ranges::reverse(offsets);
  }
  for (auto [offset, end, first] : llvm::zip(offsets, reach, start)) {
    offset = emit.add(offset, first);
    end += first;
  }
  grow(slot.ring, reach);
  auto type = sched::WindowType::get(emit.getContext(), size,
                                     slot.ring.getType().getElementType());
  return sched::WindowOp::create(emit, type, slot.ring, slot.index, offsets,
                                 transposed, isPadded);
}

int64_t Partitioner::readersOf(Value copied) const {
  return (routes.conversionOf(copied) ? routes.converterGroups()
                                      : team.groups) *
         WarpsPerGroup;
}

Slot Partitioner::fillByCopies(Value whole) {
  if (auto gather = whole.getDefiningOp<tile::GatherOp>())
    return fillByGatherer(gather);

  SmallVector<tile::LoadOp> pieces = piecesOf(whole);
  Emitter emit(whole.getDefiningOp());
  Shape shape = shapeOf(whole.getType());
  sched::RingOp ring = declareRing(
      grid, pieces.front().getLoc(), tile::nameOf(pieces.front().getView()),
      shape, getElementTypeOrSelf(whole), std::ssize(pieces), readersOf(whole));
  ring.setSupplied(pieces.size() > 1);
  Slot slot = Slot::advance(emit, ring);
  slot.waitFree(emit);
  int64_t row = 0;
  for (tile::LoadOp load : pieces) {
    auto copy = sched::CopyInOp::create(emit, load.getView(), load.getIndices(),
                                        load.getStops(), load.getAxes(), ring,
                                        slot.index, /*part=*/nullptr, row);
    row += load.getBox().front();
    if (pieces.size() > 1)
      copy.setPart(
          ArrayRef{load.getBox().front(), ring.getType().getShape().back()});
    Emitter before(copy);
    for (auto [range, size] : llvm::enumerate(shape))
      if (size % 16 != 0)
        clip(before, copy, range, size);
  }
  return slot;
}

/// Eight lanes take a row of a panel, 16 bytes each. The gatherer loads its
/// indices itself, even those that are copied for the consumers.
Slot Partitioner::fillByGatherer(tile::GatherOp op) {
  Shape shape = op.getType().getShape();
  Type element = op.getType().getElementType();
  int64_t run = 16 / sched::bytesOf(element);
  Layout layout{{sched::AxisMap("3456")},
                {sched::AxisMap::join(sched::AxisMap("012"), {}, run)}};
  if (auto code = indexCodeOf(op, routes.scalarCode()))
    for (Operation *step : *code)
      if (!gatherersOwn.contains(step))
        OpBuilder(step).clone(*step, gatherersOwn);
  auto own = [&](Value tile) {
    return share(gatherersOwn.lookup(tile), layout);
  };
  auto indices = llvm::map_to_vector(op.getIndices(), own);
  Value valid = own(op.getValid());

  Emitter emit(op);
  valid = emit.both(valid, insideTile(emit, shape, layout, 0));
  // Tested by their first columns, runs are plainly valid as a whole.
  if (team.padded(layout[1], shape[1]) != shape[1])
    valid = emit.both(valid, emit.lt(emit.both(position(emit, shape, layout, 1),
                                               -std::gcd(run, shape[1])),
                                     shape[1]));
  sched::RingOp ring =
      declareRing(grid, op.getLoc(), tile::nameOf(op.getView()), shape, element,
                  WarpsPerGroup, readersOf(op));
  ring.setSupplied(true);
  Slot slot = Slot::advance(emit, ring);
  slot.waitFree(emit);
  sched::GatherInOp::create(emit, window(emit, slot, shape, layout),
                            op.getView(), valid, indices);
  slot.publish(emit);
  return slot;
}

/// The converter has few registers, so it works on a patch at a time, in the
/// plain layout, whose runs are long.
void Partitioner::fillByConverter(const Conversion &conversion) {
  constexpr int64_t PatchColumns = 128,
                    PatchElements = 32 * sched::ThreadsPerGroup;
  int64_t groups = routes.converterGroups();
  Shape shape = shapeOf(conversion.steps.front().getType());
  // Half a warp should read a whole row of a panel, or two rows meet in the
  // banks.
  bool isWideInBytes = shape[1] % sched::PanelBytes == 0 &&
                       getElementTypeOrSelf(conversion.sources.front())
                               .getIntOrFloatBitWidth() == 8;
  Team converter{1, isWideInBytes ? 16U : 8U};
  SmallVector<int64_t> reach{shape[0],
                             converter.padded(converter.columns(), shape[1])};
  SmallVector<int64_t> patch{0, std::gcd(reach[1], PatchColumns)};
  // The patch shrinks with the number of tiles that are held at once.
  int64_t held = llvm::PowerOf2Ceil(conversion.sources.size() +
                                    conversion.operands.size()) /
                 2;
  patch[0] = std::gcd(reach[0], std::max(PatchElements / patch[1] / held,
                                         converter.rows().map.unit()));
  for (Value source : conversion.sources)
    grow(buffer(source).slot.ring, reach);

  auto isSource = [&](Value value) {
    return llvm::is_contained(conversion.sources, value);
  };
  Operation *place = conversion.sources.back().getDefiningOp();
  Emitter emit(place);
  Operation *before = place->getPrevNode();
  Attribute number = emit.getI64IntegerAttr(
      llvm::range_size(grid->getBlock()->getOps<sched::RingOp>()));
  for (Value operand : conversion.operands) {
    sched::RingOp ring = declareRing(
        grid, operand.getLoc(), "operand", reach, getElementTypeOrSelf(operand),
        groups * WarpsPerGroup, team.groups * WarpsPerGroup);
    ring.setSupplied(true);
    ring->setAttr(ConversionAttribute, number);
    buffers[{operand, nullptr}] =
        std::make_unique<Buffered>(Buffered{Slot::advance(emit, ring), {}});
    buffer(operand).slot.waitFree(emit);
  }
  auto convert = [&](ValueRange corner) {
    auto open = [&](Value tile) -> Value {
      Slot slot = buffer(tile).slot;
      return sched::WindowOp::create(
          emit,
          sched::WindowType::get(emit.getContext(), patch,
                                 getElementTypeOrSelf(tile)),
          slot.ring, slot.index, corner, /*transposed=*/false,
          /*padded=*/Shape(reach) != shape);
    };
    IRMapping patches;
    for (Value value : conversion.steps) {
      Type type = converter.shareOf(
          RankedTensorType::get(patch, getElementTypeOrSelf(value)),
          {converter.rows(), converter.columns()});
      if (isSource(value)) {
        auto read = sched::ReadOp::create(emit, type, open(value));
        buffer(value).uses.push_back(read);
        patches.map(value, read);
      } else {
        emit.clone(*value.getDefiningOp(), patches)->getResult(0).setType(type);
      }
      if (llvm::is_contained(conversion.operands, value))
        sched::WriteOp::create(emit, patches.lookup(value), open(value));
    }
  };
  auto along = [&](size_t axis, Value first, int64_t step,
                   function_ref<void(Value)> act) {
    emit.count(first, emit.i32(reach[axis]), emit.i32(step), {},
               [&](Value offset, ValueRange) {
                 act(offset);
                 return Emitter::Values();
               });
  };
  Value own = groups == 1
                  ? emit.i32(0)
                  : emit.mul(sched::GroupIdOp::create(emit, emit.getI32Type()),
                             patch[0]);
  along(0, own, groups * patch[0], [&](Value row) {
    along(1, emit.i32(0), patch[1],
          [&](Value column) { convert({row, column}); });
  });
  sched::FenceOp::create(emit);
  for (Value operand : conversion.operands)
    buffer(operand).slot.publish(emit);
  for (Operation &made :
       llvm::make_range(std::next(before->getIterator()), place->getIterator()))
    made.walk([&](Operation *op) {
      if (isa<sched::SchedDialect>(op->getDialect()) && !isPure(op) &&
          !isa<sched::AdvanceOp>(op))
        op->setAttr(ConverterAttribute, emit.getI64IntegerAttr(groups));
    });
}

/// Whether threads read `whole` from rows of memory, and make it of nothing
/// that lies in a layout already.
bool Partitioner::comesFromRows(Value whole) const {
  SetVector<Value> tiles;
  tiles.insert(whole);
  bool readsRows = false;
  for (size_t next = 0; next < tiles.size(); ++next) {
    if (!layouts.natural(tiles[next]).empty())
      return false;
    Operation *op = tiles[next].getDefiningOp();
    if (isa<tile::LoadOp, tile::GatherOp>(op) && !routes.isCopied(op))
      readsRows |= shapeOf(tiles[next].getType()).size() > 1 &&
                   tile::isAligned(op->getOperand(0));
    tiles.insert_range(
        llvm::make_filter_range(op->getOperands(), [](Value operand) {
          return isa<RankedTensorType>(operand.getType());
        }));
  }
  return readsRows;
}

/// With a `user`, the tile is there only for that dot, in a ring that others
/// share.
Slot Partitioner::fillFromRegisters(Value whole, tile::DotOp user) {
  Operation *op = whole.getDefiningOp();
  Shape shape = shapeOf(whole.getType());
  Layout layout = layouts.natural(whole);
  if (layout.empty())
    layout = comesFromRows(whole) ? team.spread(shape) : team.matrix(shape);
  // The zeros must reach as far as a dot reads.
  if (!llvm::all_of_zip(layout, shape, [&](const Axis &axis, int64_t size) {
        return team.padded(axis, size) % 16 == 0;
      }))
    layout = {team.rows(shape[0]), team.columns()};
  Value value = share(whole, layout);

  Type element = getElementTypeOrSelf(whole);
  int64_t warps = team.groups * WarpsPerGroup;
  bool isOverlaid = user && means.thrift == Thrift::Overlaid;
  sched::RingOp own,
      &ring = user && !isOverlaid ? sharedOperands[element] : own;
  auto load = dyn_cast<tile::LoadOp>(op);
  if (!ring)
    ring = declareRing(grid, op->getLoc(),
                       load && !user ? tile::nameOf(load.getView()) : "operand",
                       shape, element, warps, warps);
  Emitter emit(user ? user : op);
  if (isOverlaid)
    ring->setAttr(OverlaidAttribute, emit.getUnitAttr());
  Slot slot = Slot::advance(emit, ring);
  slot.waitFree(emit);
  value = emit.select(insideTile(emit, shape, layout), value,
                      emit.zero(value.getType()));
  once(emit, layout, [&] {
    sched::WriteOp::create(emit, value, window(emit, slot, shape, layout));
  });
  sched::FenceOp::create(emit);
  slot.publish(emit);
  return slot;
}

/// Puts `whole` in a ring. `user` is a dot whose right operand it is.
Partitioner::Buffered &Partitioner::buffer(Value whole, tile::DotOp user) {
  if (means.thrift < Thrift::OneBuffer)
    user = {};
  if (auto *found = buffers.find({whole, user}); found != buffers.end())
    return *found->second;
  bool isCopied = routes.isCopied(whole.getDefiningOp());
  if (const Conversion *conversion = routes.conversionOf(whole);
      conversion && !isCopied) {
    fillByConverter(*conversion);
    return buffer(whole);
  }
  Slot slot = isCopied ? fillByCopies(whole) : fillFromRegisters(whole, user);
  return *(buffers[{whole, user}] =
               std::make_unique<Buffered>(Buffered{slot, {}}));
}

/// Threads' reads of a slot may still be under way when they arrive, so a fence
/// must come before the release lets a copy overwrite it. A later one serves,
/// if no loop lies between. If only one `side` of a branch reads, only that
/// needs it.
static void fenceBefore(Operation *release, Block *side) {
  Attribute role = release->getAttr(ConverterAttribute);
  for (Operation *op = release;
       op && !isa<LoopLikeOpInterface, sched::CopyWaitOp>(op);
       op = op->getNextNode())
    if (isa<sched::FenceOp>(op) && op->getAttr(ConverterAttribute) == role)
      return release->moveAfter(op);
  Operation *next = side ? side->getTerminator() : release;
  if (side && isa<sched::FenceOp>(next->getPrevNode()))
    return;
  Emitter emit(next);
  sched::FenceOp::create(emit)->setDiscardableAttrs(
      release->getDiscardableAttrDictionary());
}

/// Waits for each buffer just before its first use, and frees it after its
/// last.
void Partitioner::guardBuffers() {
  DenseMap<Operation *, Block *> afterReads;
  for (auto &[key, buffered] : buffers) {
    Block *block = buffered->slot.index.getParentBlock();
    auto uses = llvm::map_to_vector(buffered->uses, [&](Operation *use) {
      return block->findAncestorOpInBlock(*use);
    });
    auto [first, last] = std::ranges::minmax(
        uses, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    Emitter emit(first);
    buffered->slot.waitFull(emit);
    emit.setInsertionPointAfter(last);
    buffered->slot.release(emit);
    if (Attribute mark = buffered->uses.front()->getAttr(ConverterAttribute))
      for (Operation *op : {first->getPrevNode(), last->getNextNode()})
        op->setAttr(ConverterAttribute, mark);
    if (llvm::none_of(buffered->uses, llvm::IsaPred<sched::ReadOp>))
      continue;
    Block *side = buffered->uses.front()->getBlock();
    bool isOneSided = isa<scf::IfOp>(last) && side->getParentOp() == last &&
                      llvm::all_of(buffered->uses, [&](Operation *use) {
                        return use->getBlock() == side;
                      });
    afterReads[last->getNextNode()] = isOneSided ? side : nullptr;
  }

  grid.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (auto read = afterReads.find(op); read != afterReads.end()) {
      Block *side = read->second;
      afterReads.erase(read);
      fenceBefore(op, side);
    }
  });
}

Value Partitioner::readCopy(Value whole, const Layout &layout) {
  Buffered &buffered = buffer(whole);
  Emitter emit(whole.getDefiningOp());
  deferToBranch(emit, whole);
  auto read = sched::ReadOp::create(
      emit, typeOf(whole, layout),
      window(emit, buffered.slot, shapeOf(whole.getType()), layout));
  buffered.uses.push_back(read);
  return read;
}

Value Partitioner::makeDot(tile::DotOp op) {
  Layout layout = layouts.natural(op);
  Layout left{layout[0], team.columns()}, right{team.columns(), layout[1]};
  Value a = op.getA(), acc = op.getAcc() ? share(op.getAcc(), layout) : Value();
  bool inRegisters = !routes.readsLeftFromBuffer(op);
  SmallVector<Buffered *, 2> read;
  if (inRegisters)
    a = share(a, left);
  else
    read.push_back(&buffer(routes.bufferedTileOf(a)));
  read.push_back(&buffer(routes.bufferedTileOf(op.getB()), op));

  Emitter emit(op);
  auto open = [&](Value operand, Buffered *buffered, const Layout &its) {
    Value tile = untransposed(operand);
    return window(emit, buffered->slot, shapeOf(operand.getType()), its,
                  operand != tile,
                  tile == routes.bufferedTileOf(operand)
                      ? Shape()
                      : tile.getDefiningOp<tile::ExtractOp>().getOffsets());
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
