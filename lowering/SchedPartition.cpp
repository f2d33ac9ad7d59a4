// Walks a grid's body for the Partitioner, and retypes its control flow.

#include "lowering/Ordering.h"
#include "lowering/Partitioner.h"
#include "lowering/Passes.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDPARTITIONPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Where the groups meet between accesses to one tensor. Turns use the lowest.
static constexpr int OrderingPoint = 15;

static bool isTile(Type type) { return isa<RankedTensorType>(type); }

Partitioner::Partitioner(tile::GridOp grid, Means means)
    : grid(grid), team(Team::choose(grid)), layouts(grid, team), means(means),
      routes(grid, team, layouts, means) {}

/// Makes a variable of control flow hold a share. Its old users see a cast,
/// which stands for the whole tile until they are erased.
void Partitioner::retype(Value carried) {
  Layout layout = layouts.natural(carried);
  OpBuilder builder(carried.getContext());
  builder.setInsertionPointAfterValue(carried);
  auto cast = UnrealizedConversionCastOp::create(builder, carried.getLoc(),
                                                 carried.getType(), carried);
  Value whole = cast.getResult(0);
  carried.replaceAllUsesExcept(whole, cast);
  carried.setType(typeOf(whole, layout));
  layouts.pin(whole, layout);
  shares[whole][layout] = carried;
}

void Partitioner::passOn(MutableOperandRange operands, ValueRange carriers) {
  for (auto [operand, carrier] : llvm::zip_equal(operands, carriers))
    if (isTile(carrier.getType()))
      operand.set(share(operand.get(), layouts.natural(carrier)));
}

/// Rewrites `op` if it is needed for its own sake, and not only for a tile.
void Partitioner::partitionRoot(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case([&](scf::ForOp loop) {
        passOn(loop.getInitArgsMutable(), loop.getResults());
      })
      .Case([&](scf::WhileOp loop) {
        passOn(loop.getInitsMutable(), loop.getBeforeArguments());
      })
      .Case([&](scf::ConditionOp test) {
        passOn(test.getArgsMutable(), op->getParentOp()->getResults());
      })
      .Case([&](scf::YieldOp yield) {
        auto loop = dyn_cast<scf::WhileOp>(op->getParentOp());
        passOn(yield.getResultsMutable(),
               loop ? ValueRange(loop.getBeforeArguments())
                    : ValueRange(op->getParentOp()->getResults()));
      })
      .Case([&](tile::StoreOp store) { makeStore(store); })
      .Case([&](tile::ScatterOp scatter) { makeScatter(scatter); })
      .Case([&](tile::ReduceOp reduce) {
        if (!isTile(reduce.getType()))
          reduce.replaceAllUsesWith(makeReduce(reduce));
      })
      .Case([&](tile::ExtractOp extract) {
        if (!isTile(extract.getType()))
          extract.replaceAllUsesWith(makeExtract(extract, {}));
      });
}

void Partitioner::run() {
  Emitter emit(grid);
  emit.setInsertionPointToStart(grid.getBody());
  group = team.groups == 1 ? emit.i32(0)
                           : sched::GroupIdOp::create(emit, emit.getI32Type());
  grid->setAttr(GroupsAttribute, emit.getI64IntegerAttr(team.groups));

  SmallVector<Operation *> ops;
  SmallVector<Value> carried;
  grid.getBody()->walk<WalkOrder::PreOrder>([&](Operation *op) {
    ops.push_back(op);
    if (op->getNumRegions())
      llvm::append_range(carried, op->getResults());
    for (Region &region : op->getRegions())
      llvm::append_range(carried, region.getArguments());
  });
  tile::TensorQuery isOrdered(needsOrdering);
  for (Operation *op : ops) {
    const auto *view =
        llvm::find_if(op->getOpOperands(), [](OpOperand &operand) {
          return isa<tile::ViewType>(operand.get().getType());
        });
    if (view == op->getOpOperands().end() || isa<tile::ExtentOp>(op) ||
        !isOrdered(view->get()))
      continue;
    Emitter before(op);
    sched::MeetOp::create(before, before.i32(OrderingPoint), team.groups,
                          false);
  }

  SmallVector<Operation *> replaced;
  for (Value value : carried) {
    if (!isTile(value.getType()))
      continue;
    retype(value);
    replaced.push_back(*value.getUsers().begin());
  }
  for (Operation *op : ops) {
    if (!isa<scf::SCFDialect>(op->getDialect()) &&
        (llvm::any_of(op->getOperandTypes(), isTile) ||
         llvm::any_of(op->getResultTypes(), isTile) || isa<tile::StoreOp>(op)))
      replaced.push_back(op);
    // In order, so that a long chain of operations is not one deep recursion.
    for (Value result : op->getResults())
      if (Layout layout = layouts.natural(result); !layout.empty() &&
                                                   !op->getNumRegions() &&
                                                   !isa<tile::TransposeOp>(op))
        share(result, layout);
    partitionRoot(op);
  }
  guardBuffers();
  llvm::append_range(replaced,
                     llvm::make_second_range(gatherersOwn.getOperationMap()));
  for (Operation *op : replaced)
    op->dropAllReferences();
  for (Operation *op : replaced)
    op->erase();
}

namespace {
struct SchedPartition : lowering::impl::SchedPartitionPassBase<SchedPartition> {
  using Base::Base;

  void runOnOperation() override {
    tile::LaunchOp launch = getOperation();
    if (launch.getOps<tile::GridOp>().empty())
      return;
    // Allocation reports a kernel that does not fit even in the last way.
    for (Thrift thrift : {Thrift::None, Thrift::OperandsOnly, Thrift::OneBuffer,
                          Thrift::Overlaid}) {
      OwningOpRef<tile::LaunchOp> original = launch.clone();
      tile::GridOp grid = *launch.getOps<tile::GridOp>().begin();
      // Tiles exist only in the grid's body. Canonicalisation hoists constants.
      auto first = grid.getBody()->begin();
      for (Operation &op : llvm::make_early_inc_range(*grid->getBlock()))
        if (llvm::any_of(op.getResultTypes(), isTile))
          op.moveBefore(grid.getBody(), first);
      Partitioner partitioner(grid, {sharedBytes, portable, thrift});
      partitioner.run();
      if (layOut(launch) + ReservedBytes <= sharedBytes ||
          thrift == Thrift::Overlaid)
        return partitioner.explain();
      launch.getRegion().takeBody(original->getRegion());
    }
  }
};
} // namespace
