// Replaces a partitioned grid with the roles of a persistent block.
//
//   scheduler  draws points, and works out what is slow to: their indices, loop
//              bounds, loaded scalars, and whether the point is skipped.
//              It then makes the point's scalar checks, which delay no one
//              else.
//   producer   starts copies into rings. A second takes the later half of a
//              step's, so that a slot that is freed late holds up no other
//              ring.
//   gatherer   starts the copies of gathered rows, if there are any.
//   converter  makes operands from copied tiles, if any need that.
//   consumer   does everything else.
//
// The scheduler sends each of the others a record for each point. Beyond that,
// every role has the control flow and the scalar arithmetic that it needs. The
// scheduler draws a point when the producer starts on the one before, so that
// the pipeline never drains. But where the points that go side by side are few
// for the blocks, a block that held two would unbalance them, and it waits
// until the producer has finished. If there is a gatherer, that sets the pace
// instead.
//
// A grid with no copies, or on a GPU with no copy engine, has only consumers.

#include "lowering/GridOrder.h"
#include "lowering/Partitioner.h"
#include "lowering/Passes.h"
#include "lowering/ScalarCode.h"
#include "lowering/Steps.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDSPLITROLESPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

namespace {

enum class Role : uint8_t {
  Scheduler,
  Producer,
  SecondProducer,
  Gatherer,
  Converter,
  Consumer,
  Any
};

/// What the scheduler sends to one role. Field 0 says whether there is a point.
struct Record {
  static constexpr int64_t FieldBytes = 8;
  sched::RingOp ring;
  /// The grid's values that the role reads, by their field.
  SmallVector<std::pair<int64_t, Value>> fields;

  static Value offset(Emitter &emit, int64_t field, Type type) {
    return emit.i32(field * FieldBytes / sched::bytesOf(type));
  }
  static Value read(Emitter &emit, Slot slot, int64_t field, Type type) {
    return sched::GatherOp::create(emit, type, slot.ring, slot.index,
                                   offset(emit, field, type));
  }
  static void write(Emitter &emit, Slot slot, int64_t field, Value value) {
    sched::ScatterOp::create(emit, value, slot.ring, slot.index,
                             offset(emit, field, value.getType()));
  }
};

class Splitter {
public:
  Splitter(tile::GridOp grid, int64_t cacheBytes);
  void run(int64_t sharedBytes, bool portable);

private:
  void findHeader();
  void fitRecords(int64_t count, int64_t sharedBytes);
  Role roleOf(Operation *op);
  void startRole(StringRef name, int64_t groups);
  void forEachPoint(bool draws, function_ref<void(IRMapping &)> finish);
  Record buildReader(Role role, StringRef name, int64_t groups);
  void buildScheduler(ArrayRef<Record> records);
  DenseSet<Operation *> clonesOf(Role role, const IRMapping &clones);
  void shareRegisters(int64_t helpers);

  tile::GridOp grid;
  Emitter emit;
  ScalarCode scalars;
  GridOrder order;
  int64_t groups;
  /// The role that the scheduler waits for before it draws a point.
  Role pacer;
  /// The grid's body, and then the blocks inside each `if` that skips the
  /// point.
  SmallVector<Block *> header;
  /// The values of those blocks that only the scheduler works out.
  SmallVector<Value> slow;
  /// The rings that loops copy into, in the order that they are needed.
  SetVector<Value> streamed;
};

} // namespace

Splitter::Splitter(tile::GridOp grid, int64_t cacheBytes)
    : grid(grid), emit(grid), scalars(grid), order(emit, grid, cacheBytes),
      groups(grid->getAttrOfType<IntegerAttr>(GroupsAttribute).getInt()),
      pacer(contains<sched::GatherInOp>(grid) ? Role::Gatherer
                                              : Role::Producer) {}

void Splitter::findHeader() {
  auto isScalarOrPure = [&](Operation &top) {
    return !top.walk([&](Operation *op) {
                 bool isScalar =
                     isa<tile::AssertOp, tile::LoadOp>(op) &&
                     scalars.canRun(op) &&
                     llvm::all_of(op->getResults(), [&](Value result) {
                       return scalars.isKnown(result);
                     });
                 return isScalar || op->getNumRegions() ||
                                isMemoryEffectFree(op)
                            ? WalkResult::advance()
                            : WalkResult::interrupt();
               })
                .wasInterrupted();
  };
  auto isEmpty = [](Block *side) {
    return !side || llvm::hasSingleElement(*side);
  };
  for (Block *block = grid.getBody(); block;) {
    header.push_back(block);
    auto ops = block->without_terminator();
    auto guard =
        ops.empty() ? nullptr : dyn_cast<scf::IfOp>(*std::prev(ops.end()));
    if (!guard || !scalars.isKnown(guard.getCondition()) ||
        !std::all_of(ops.begin(), guard->getIterator(), isScalarOrPure))
      break;
    block = isEmpty(guard.elseBlock())   ? guard.thenBlock()
            : isEmpty(guard.thenBlock()) ? guard.elseBlock()
                                         : nullptr;
  }

  llvm::append_range(slow, grid.getBody()->getArguments());
  for (Block *block : header)
    for (Operation &op : *block)
      if (isa<scf::WhileOp, scf::ForOp, tile::LoadOp, arith::DivSIOp,
              arith::DivUIOp, arith::FloorDivSIOp, arith::CeilDivSIOp,
              arith::RemSIOp, arith::RemUIOp>(op))
        for (Value result : op.getResults())
          if (scalars.isKnown(result))
            slow.push_back(result);
}

/// Each role works out for itself the slow values that a slot has no room for.
void Splitter::fitRecords(int64_t count, int64_t sharedBytes) {
  int64_t room = sharedBytes - layOut(grid->getParentOfType<tile::LaunchOp>());
  size_t fields = llvm::alignDown(std::max(room, ReservedBytes) / count -
                                      2 * sched::BarrierBytes,
                                  sched::PanelBytes) /
                  Record::FieldBytes;
  slow.truncate(std::min(slow.size(), fields - 1));
}

/// The role that must run `op`, or `Any` if it runs wherever it is needed.
Role Splitter::roleOf(Operation *op) {
  if (op->getNumRegions() || isMemoryEffectFree(op) ||
      isa<tile::LoadOp, tile::GatherOp, sched::AdvanceOp>(op))
    return Role::Any;
  if (isa<tile::AssertOp>(op) && scalars.canRun(op))
    return Role::Scheduler;
  if (op->hasAttr(ConverterAttribute))
    return Role::Converter;

  sched::RingOp ring = ringCopiedBy(op);
  if (!ring)
    return Role::Consumer;
  if (sched::isGatheredInto(ring))
    return Role::Gatherer;
  return llvm::is_contained(
             streamed.getArrayRef().take_back(streamed.size() / 2),
             ring.getResult())
             ? Role::SecondProducer
             : Role::Producer;
}

DenseSet<Operation *> Splitter::clonesOf(Role role, const IRMapping &clones) {
  DenseSet<Operation *> found;
  for (auto [original, clone] : clones.getOperationMap())
    if (roleOf(original) == role)
      found.insert(clone);
  return found;
}

void Splitter::startRole(StringRef name, int64_t size) {
  emit.setInsertionPointToEnd(grid->getBlock());
  auto role = sched::RoleOp::create(emit, name, size, /*registers=*/nullptr);
  emit.createBlock(&role.getRegion());
}

/// Emits a loop over this block's points, with a copy of the grid's body.
void Splitter::forEachPoint(bool draws,
                            function_ref<void(IRMapping &)> finish) {
  Value blocks = sched::BlockCountOp::create(emit, emit.getI32Type());
  emit.loop(
      sched::BlockIdOp::create(emit, emit.getI32Type()).getResult(),
      [&](Emitter::Values &point) {
        return emit.within(point[0], order.total());
      },
      [&](ValueRange point) {
        IRMapping clones;
        clones.map(grid.getBody()->getArguments(),
                   order.indicesOf(emit, point[0]));
        for (Operation &op : *grid.getBody())
          emit.clone(op, clones);
        finish(clones);
        if (!draws)
          return Emitter::Values{emit.add(point[0], blocks)};
        // With a block for every point, there is no counter.
        return emit.branch(
            emit.lt(blocks, order.total()), emit.getI32Type(),
            [&] {
              return Emitter::Values{emit.add(
                  sched::DrawOp::create(emit, emit.getI32Type(), order.total()),
                  blocks)};
            },
            [&] { return Emitter::Values{blocks}; });
      });
}

Record Splitter::buildReader(Role role, StringRef name, int64_t size) {
  Record record{declareRing(
      grid, grid.getLoc(), (name + "'s work").str(),
      static_cast<int64_t>(slow.size() + 1) * Record::FieldBytes,
      emit.getI8Type(), /*writers=*/1, size ? size * sched::WarpsPerGroup : 1)};
  startRole(name, size);
  Emitter::Values reads;
  DenseSet<Operation *> roots;
  Block *body = nullptr;
  emit.loop(
      {},
      [&](Emitter::Values &state) {
        Slot slot = Slot::advance(emit, record.ring);
        slot.waitFull(emit);
        state = {slot.index};
        return Record::read(emit, slot, 0, emit.getI1Type());
      },
      [&](ValueRange state) {
        Slot slot{record.ring, state[0], {}};
        for (auto [field, value] : llvm::enumerate(slow))
          reads.push_back(Record::read(
              emit, slot, static_cast<int64_t>(field) + 1, value.getType()));
        Value isLate = role == pacer && grid.getTrend() ? order.isCoarse(emit)
                                                        : emit.truth(false);
        emit.when(emit.negate(isLate), [&] { slot.release(emit); });
        body = emit.getInsertionBlock();

        IRMapping clones;
        clones.map(slow, reads);
        for (auto [depth, block] : llvm::enumerate(header)) {
          for (Operation &op : block->without_terminator()) {
            if (depth + 1 < header.size() &&
                header[depth + 1]->getParentOp() == &op)
              continue;
            emit.clone(op, clones);
            if (op.getNumResults())
              clones.map(slow, reads);
          }
        }
        emit.when(isLate, [&] { slot.release(emit); });
        roots = clonesOf(role, clones);
        return Emitter::Values();
      });
  keepOnly(*body, [&](Operation *op) {
    return roots.contains(op) ||
           llvm::is_contained(op->getOperands(), record.ring.getResult());
  });
  for (const auto &[field, read, value] : llvm::enumerate(reads, slow)) {
    if (read.use_empty())
      read.getDefiningOp()->erase();
    else
      record.fields.emplace_back(field + 1, value);
  }
  return record;
}

/// The first record is the pacer's. Its ring has one slot, which is free
/// again before the next point is drawn.
void Splitter::buildScheduler(ArrayRef<Record> records) {
  auto send = [&](const IRMapping *point) {
    SmallVector<Slot> slots;
    for (const Record &record : records) {
      Slot slot = slots.emplace_back(Slot::advance(emit, record.ring));
      if (slots.size() > 1)
        slot.waitFree(emit);
      Record::write(emit, slot, 0, emit.truth(point));
      if (point)
        for (auto [field, value] : record.fields)
          Record::write(emit, slot, field, point->lookup(value));
      slot.publish(emit);
    }
    return slots.front();
  };
  // The records go as soon as they are complete.
  Operation *last = nullptr;
  for (const Record &record : records)
    for (Value value : llvm::make_second_range(record.fields))
      if (Operation *op = value.getDefiningOp();
          op && op->getBlock() == header.back() &&
          (!last || last->isBeforeInBlock(op)))
        last = op;

  startRole("scheduler", 0);
  Block *role = emit.getInsertionBlock();
  DenseSet<Operation *> checks;
  forEachPoint(grid.getTrend().has_value(), [&](IRMapping &clones) {
    checks = clonesOf(Role::Scheduler, clones);
    OpBuilder::InsertionGuard guard(emit);
    Block *block = header.size() > 1 ? clones.lookup(header.back())
                                     : emit.getInsertionBlock();
    emit.setInsertionPoint(
        clones.lookup(last ? last->getNextNode() : &header.back()->front()));
    Slot slot = send(&clones);
    emit.setInsertionPoint(block, header.size() > 1 ? std::prev(block->end())
                                                    : block->end());
    slot.waitRead(emit);
  });
  send(nullptr);
  keepOnly(*role, [&](Operation *op) {
    return checks.contains(op) || llvm::any_of(records, [&](Record record) {
             return llvm::is_contained(op->getOperands(),
                                       record.ring.getResult());
           });
  });
}

/// The lone threads share one group's place in the register file, and give what
/// they do not need to the consumers. So do the `helpers`, which are the groups
/// of the gatherer and the converter.
void Splitter::shareRegisters(int64_t helpers) {
  constexpr int64_t FileRegisters = 512, MostRegisters = 248,
                    CrowdedAccumulators = 160;
  int64_t places = groups + 1 + helpers;
  if (places == 2)
    return;
  int64_t accumulators = 0;
  grid.walk([&](sched::DotOp dot) {
    accumulators += dot.getType().getNumElements() / sched::ThreadsPerGroup;
  });
  int64_t lone =
      groups > 2                                                           ? 32
      : groups > 1 && (helpers > 0 || accumulators >= CrowdedAccumulators) ? 24
                                                                           : 40;
  int64_t helper = groups > 1 ? 56 : 112;
  // A block starts with a multiple of 8 registers for each thread.
  int64_t pool = FileRegisters / places / 8 * 8 * places;
  for (sched::RoleOp role : grid->getBlock()->getOps<sched::RoleOp>())
    role.setRegisters(role.getGroups() == 0 ? lone
                      : role.getName() != "consumer"
                          ? helper
                          : std::min((pool - lone - helper * helpers) / groups,
                                     MostRegisters));
}

void Splitter::run(int64_t sharedBytes, bool portable) {
  auto finishConsumer = [&] {
    if (contains<sched::CopyOutOp>(grid))
      sched::CopyWaitOp::create(emit);
  };
  int64_t gatherers = pacer == Role::Gatherer ? 1 : 0;
  bool hasProducer = contains<sched::CopyInOp>(grid);
  if (!portable && (gatherers > 0 || hasProducer)) {
    findHeader();
    int64_t converters = 0;
    grid.walk([&](Operation *op) {
      if (auto mark = op->getAttrOfType<IntegerAttr>(ConverterAttribute))
        converters = mark.getInt();
      auto wait = dyn_cast<sched::WaitOp>(op);
      if (wait && !ringCopiedBy(wait) &&
          sched::isCopiedInto(sched::ringOf(wait.getRing())) &&
          op->getParentOfType<LoopLikeOpInterface>())
        streamed.insert(wait.getRing());
    });
    SmallVector<std::tuple<Role, StringRef, int64_t>> readers;
    if (gatherers > 0)
      readers.emplace_back(Role::Gatherer, "gatherer", gatherers);
    if (hasProducer)
      readers.emplace_back(Role::Producer, "producer", 0);
    if (streamed.size() > 1)
      readers.emplace_back(Role::SecondProducer, "second producer", 0);
    if (converters > 0)
      readers.emplace_back(Role::Converter, "converter", converters);
    readers.emplace_back(Role::Consumer, "consumer", groups);
    fitRecords(std::ssize(readers), sharedBytes);
    SmallVector<Record> records;
    for (auto [role, name, size] : readers)
      records.push_back(buildReader(role, name, size));
    finishConsumer();
    for (Record &record : llvm::drop_begin(records))
      deepen(record.ring, 2, sharedBytes);
    buildScheduler(records);
    shareRegisters(gatherers + converters);
  } else {
    startRole("consumer", groups);
    forEachPoint(/*draws=*/false, [](IRMapping &) {});
    finishConsumer();
  }
  grid.erase();
}

namespace {
struct SchedSplitRoles
    : lowering::impl::SchedSplitRolesPassBase<SchedSplitRoles> {
  using Base::Base;

  void runOnOperation() override {
    auto grids = llvm::to_vector(getOperation().getOps<tile::GridOp>());
    for (tile::GridOp grid : grids) {
      if (!grid->hasAttrOfType<IntegerAttr>(GroupsAttribute)) {
        grid.emitOpError("must be partitioned first");
        return signalPassFailure();
      }
      Splitter(grid, cacheBytes).run(sharedBytes, portable);
    }
    // The lone threads' loops still carry tiles that nothing uses.
    OpPassManager cleanup(tile::LaunchOp::getOperationName());
    cleanup.addPass(createCanonicalizerPass());
    if (failed(runPipeline(cleanup, getOperation())))
      signalPassFailure();
  }
};
} // namespace
