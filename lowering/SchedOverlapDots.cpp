// Until this pass, a group waits for each dot as soon as it has started it.
// This moves each wait, with the releases that follow it, down to the first
// operation that needs the result, and starts small independent dots side by
// side.
//
// A dot never stays in flight past the end of its block, or past control flow
// that has dots or barriers. So a later release cannot deadlock: it holds back
// only the next lap of its ring, and every wait that it passes is of this lap.

#include "lowering/Passes.h"
#include "lowering/Steps.h"

#include <deque>

using namespace mlir;
using namespace attile;
using lowering::moveUp;
using lowering::reads;

namespace attile::lowering {
#define GEN_PASS_DEF_SCHEDOVERLAPDOTSPASS
#include "lowering/Passes.h.inc"
} // namespace attile::lowering

/// Whether `dot` starts a new sum, from copied buffers, in few registers.
static bool isSmallAndIndependent(sched::DotOp dot) {
  constexpr int64_t FewRegisters = 40;
  return !dot.getAcc() &&
         dot.getType().getNumElements() <=
             FewRegisters * sched::ThreadsPerGroup &&
         llvm::all_of(dot->getOperands(), [](Value operand) {
           auto window = operand.getDefiningOp<sched::WindowOp>();
           return window && sched::isSupplied(sched::ringOf(window.getRing()));
         });
}

/// Moves `reader`, with the waits for the rings that it `reads`, to before
/// `limit`.
static void hoist(Operation *reader, function_ref<bool(Value)> reads,
                  Operation *limit) {
  SmallVector<Operation *> ops;
  for (Operation *op = limit; op != reader; op = op->getNextNode()) {
    auto wait = dyn_cast<sched::WaitOp>(op);
    if (isa<LoopLikeOpInterface>(op) || (wait && lowering::isOfALaterLap(wait)))
      return;
    if (wait && reads(wait.getRing()))
      ops.push_back(wait);
  }
  ops.push_back(reader);
  moveUp(ops, limit);
}

/// Waits for each copy that threads will read while the dot before it runs.
static void hoistWaits(Block &block) {
  Operation *dot = nullptr;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (isa<sched::DotOp, LoopLikeOpInterface>(op))
      dot = isa<sched::DotOp>(op) ? &op : nullptr;
    auto wait = dyn_cast<sched::WaitOp>(op);
    if (!dot || !wait || wait.getRing().getType().getShape().size() != 1 ||
        !sched::isCopiedInto(sched::ringOf(wait.getRing())))
      continue;
    moveUp(&op, dot->getNextNode());
  }
}

/// Small dots keep shared memory busy. So a copied row that is needed as soon
/// as they end is read before they start.
static void hoistFirstRead(Block &block) {
  auto dots = block.getOps<sched::DotOp>();
  sched::DotOp dot = *dots.begin();
  Operation *op = dot;
  while (op && !op->getNumRegions() && !isa<sched::ReadOp>(op) &&
         !isa<math::MathDialect>(op->getDialect()))
    op = op->getNextNode();
  auto read = dyn_cast_if_present<sched::ReadOp>(op);
  if (!read || read.getType().getRank() != 1 || !isSmallAndIndependent(dot))
    return;
  Value ring = read.getWindow().getDefiningOp<sched::WindowOp>().getRing();
  if (sched::isCopiedInto(sched::ringOf(ring)))
    hoist(read, [&](Value other) { return other == ring; }, dot);
}

namespace {
class WaitSinker {
public:
  void run(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(block))
      visit(&op);
  }

private:
  struct Flight {
    sched::DotOp dot;
    /// Its wait and the releases after it, once they have been passed.
    SmallVector<Operation *> held;
  };

  void visit(Operation *op);
  void finish(size_t count, Operation *before);

  std::deque<Flight> flying;
};
} // namespace

/// Ends the `count` oldest flights just before `before`.
void WaitSinker::finish(size_t count, Operation *before) {
  for (; count > 0; --count, flying.pop_front()) {
    for (Operation *op : flying.front().held) {
      op->moveBefore(before);
      if (auto wait = dyn_cast<sched::DotWaitOp>(op))
        wait.setPending(flying.size() - 1);
    }
  }
}

void WaitSinker::visit(Operation *op) {
  auto end = dyn_cast<sched::DotWaitOp>(op);
  auto arrive = dyn_cast<sched::ArriveOp>(op);
  for (Flight &flight : llvm::reverse(flying))
    if (end ? llvm::is_contained(end.getStarted(), flight.dot.getResult())
            : arrive && arrive.getBarrier() == sched::Barrier::Free &&
                  !flight.held.empty() && reads(flight.dot, arrive.getRing()))
      return flight.held.push_back(op);

  // A dot can add to a sum that is still in flight.
  auto dot = dyn_cast<sched::DotOp>(op);
  if (Value acc = dot ? dot.getAcc() : Value(); acc && acc.hasOneUse()) {
    auto wait = acc.getDefiningOp<sched::DotWaitOp>();
    if (wait && !flying.empty() &&
        llvm::is_contained(flying.back().held, wait)) {
      dot.getAccMutable().assign(flying.back().dot);
      OpBuilder builder(wait);
      flying.back().held.front() = sched::DotWaitOp::create(
          builder, wait.getLoc(), TypeRange(), /*pending=*/0, ValueRange());
      wait.erase();
    }
  }

  size_t needed = 0;
  op->walk([&](Operation *nested) {
    if (nested != op && isa<sched::SchedDialect>(nested->getDialect()) &&
        !isa<sched::WindowOp, sched::ReadOp>(nested))
      needed = flying.size();
    for (auto [age, flight] : llvm::enumerate(flying))
      for (Value operand : nested->getOperands())
        if (llvm::is_contained(flight.held, operand.getDefiningOp()))
          needed = std::max(needed, age + 1);
  });
  // The assembler gives a carried operand the same registers at every step.
  for (auto [age, flight] : llvm::enumerate(flying))
    for (Value result : op->getResults())
      if (isa<BlockArgument>(flight.dot.getA()) &&
          result.getType() == flight.dot.getA().getType() &&
          llvm::any_of(result.getUsers(), llvm::IsaPred<scf::YieldOp>))
        needed = std::max(needed, age + 1);
  // A ring that is filled again within the block must be released first.
  if (auto wait = dyn_cast<sched::WaitOp>(op))
    for (auto [age, flight] : llvm::enumerate(flying))
      for (Operation *held : flight.held)
        if (llvm::is_contained(held->getOperands(), wait.getRing()))
          needed = std::max(needed, age + 1);
  if (op->hasTrait<OpTrait::IsTerminator>() || isa<LoopLikeOpInterface>(op))
    needed = flying.size();
  finish(needed, op);
  if (dot)
    flying.push_back({dot, {}});
}

namespace {
struct SchedOverlapDots
    : lowering::impl::SchedOverlapDotsPassBase<SchedOverlapDots> {
  void runOnOperation() override {
    SetVector<Block *> blocks;
    getOperation().walk(
        [&](sched::DotOp dot) { blocks.insert(dot->getBlock()); });
    for (Block *block : blocks) {
      auto dots = llvm::to_vector(block->getOps<sched::DotOp>());
      for (auto [previous, dot] : llvm::zip(dots, llvm::drop_begin(dots)))
        if (isSmallAndIndependent(previous) && isSmallAndIndependent(dot))
          hoist(dot, std::bind_front(reads, dot), previous->getNextNode());
      hoistWaits(*block);
      hoistFirstRead(*block);
      WaitSinker().run(*block);
    }
  }
};
} // namespace
