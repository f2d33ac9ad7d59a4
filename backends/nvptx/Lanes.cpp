// A role of one thread has a whole warp to itself. If it has long loops whose
// steps are independent, every lane runs the role, and they share those steps.
// One lane alone then does what others can see. A group's warps share polls
// among their lanes too.

#include "backends/nvptx/Codegen.h"
#include "dialect/Scans.h"

#include "mlir/IR/Matchers.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::ThreadsPerWarp;

bool nvptx::isForLanes(mlir::Operation *op) {
  auto loop = dyn_cast<mlir::scf::ForOp>(op);
  if (loop ? loop.getNumResults() != 0 ||
                 !matchPattern(loop.getStep(), mlir::m_One())
           : !tile::isScan(op))
    return false;
  return !op->walk([&](mlir::Operation *inner) {
              bool onlyLooks =
                  isa<tile::LoadOp, tile::AssertOp, mlir::scf::IfOp>(inner) ||
                  (!inner->getNumRegions() && isMemoryEffectFree(inner));
              return inner == op || onlyLooks ? mlir::WalkResult::advance()
                                              : mlir::WalkResult::interrupt();
            }).wasInterrupted();
}

bool nvptx::needsLanes(sched::RoleOp role) {
  bool copies = false, shares = false, polls = false;
  role.walk([&](mlir::Operation *op) {
    copies |= isa<sched::CopyInOp>(op);
    shares |= isForLanes(op);
    polls |= op->hasAttr(tile::PollAttribute);
  });
  return polls || (shares && !copies);
}

void Codegen::emitOnLanes(mlir::scf::ForOp op) {
  Register first = scalar(op.getLowerBound()),
           stop = scalar(op.getUpperBound());
  Register steps = thread.CreateSub(thread.max(first, stop), first);
  Register own = nullptr;
  emitLoop(
      {thread.CreateZExt(thread.lane(), first->getType())},
      [&](const Registers &state) {
        return thread.CreateICmpULT(own = state.front(), steps);
      },
      [&] {
        define(op.getInductionVar(), {thread.CreateAdd(first, own)});
        emitBlock(*op.getBody());
        return Registers{thread.CreateAdd(
            own, ConstantInt::get(own->getType(), ThreadsPerWarp))};
      });
  thread.effect("bar.warp.sync -1;");
}

void Codegen::emitOnLanes(mlir::scf::WhileOp op) {
  Register first = scalar(op.getInits().front()), done = nullptr,
           goesOn = nullptr;
  auto after = [&](Register count) {
    return thread.CreateAdd(done, thread.CreateZExt(count, first->getType()));
  };
  emitLoop(
      {first},
      [&](const Registers &state) {
        done = state.front();
        define(op.getBeforeArguments().front(), {after(thread.lane())});
        emitBlock(*op.getBeforeBody());
        goesOn = scalar(op.getConditionOp().getCondition());
        return thread.CreateNot(
            thread.CreateIntrinsic(Intrinsic::nvvm_vote_any_sync,
                                   {thread.i32(-1), thread.CreateNot(goesOn)}));
      },
      [&] { return Registers{after(thread.i32(ThreadsPerWarp))}; });
  Register lowest = thread.combineLanes(
      thread.CreateSelect(goesOn, thread.i32(ThreadsPerWarp), thread.lane()),
      ThreadsPerWarp - 1,
      [&](Register a, Register b) { return thread.min(a, b); });
  define(op.getResult(0), {after(lowest)});
}

void Codegen::emitPoll(mlir::scf::ForOp op) {
  Registers none = flatten(op.getInitArgs());
  auto step = [&] {
    SaveAndRestore apart(lanesDiffer, true);
    define(op.getInductionVar(), {thread.lane()});
    unflatten(op.getRegionIterArgs(), none);
    emitBlock(*op.getBody());
    return flatten(op.getYieldedValues());
  };
  Registers words = thread.branch(
      thread.CreateICmpSLT(thread.lane(), scalar(op.getUpperBound())), step,
      [&] { return none; });
  for (Register &word : words)
    word =
        thread.CreateIntrinsic(Intrinsic::nvvm_vote_ballot_sync,
                               {thread.i32(-1), thread.CreateIsNotNull(word)});
  unflatten(op.getResults(), words);
}
