// The barriers of rings, which are `mbarrier`s, and meetings, which are the
// hardware's numbered barriers.

#include "backends/nvptx/Codegen.h"

#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Support/FormatVariadic.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::Barrier;
using sched::BarrierBytes;

Register Codegen::barrierAt(Value ring, Barrier which, Register slot) {
  int64_t first =
      barrierOffsets.at(ring) +
      (which == Barrier::Free ? sched::ringOf(ring).getSlots() * BarrierBytes
                              : 0);
  return thread.CreateAdd(
      thread.CreateAdd(sharedBase,
                       thread.CreateMul(slot, thread.i32(BarrierBytes))),
      thread.i32(first));
}

void Codegen::initializeBarriers() {
  auto rings = to_vector(launch.getOps<sched::RingOp>());
  int64_t end = 0;
  for (sched::RingOp ring : rings)
    end = std::max(end, ring.getOffset().value_or(0) +
                            ring.getSlots() * sched::slotBytes(ring.getType()));
  for (sched::RingOp ring : rings)
    barrierOffsets[ring] = std::exchange(end, end + sched::barrierBytes(ring));
  image.sharedBytes = static_cast<int>(end);
  erase_if(rings, [](sched::RingOp ring) { return ring.getWriters() == 0; });

  // Another warp meanwhile fetches the tensor maps, which the first copies
  // need.
  thread.when(
      thread.CreateICmpEQ(thread.id(), thread.i32(sched::ThreadsPerWarp)), [&] {
        for (size_t number : seq(image.maps.size()))
          thread.effect("prefetch.tensormap [$0];", tensorMapAt(number));
      });
  if (rings.empty())
    return;
  thread.when(thread.CreateIsNull(thread.id()), [&] {
    for (sched::RingOp ring : rings) {
      // With no engine, each thread that copies arrives for itself.
      unsigned each =
          !isHopper() && sched::isCopiedInto(ring) ? sched::ThreadsPerGroup : 1;
      for (auto [which, count] :
           {std::pair(Barrier::Full, ring.getWriters() * each),
            std::pair(Barrier::Free, ring.getReaders())})
        for (unsigned slot : seq(ring.getSlots()))
          thread.effect(
              formatv("mbarrier.init.shared::cta.b64 [$0], {0};", count),
              barrierAt(ring, which, thread.i32(slot)));
    }
    if (isHopper())
      thread.effect("fence.mbarrier_init.release.cluster;");
  });
  thread.effect("bar.sync 0;");
}

void Codegen::emit(sched::DrawOp op) {
  image.drawsWork = true;
  Registers inputs{leads(), word(Extra::Counter, thread.getInt64Ty()),
                   thread.CreateSub(scalar(op.getCount()), thread.i32(1))};
  Register drawn = thread
                       .effect({"@$1 atom.global.inc.u32 $0, [$2], $3;",
                                {thread.getInt32Ty()},
                                inputs})
                       .front();
  define(op, {hasLanes ? thread.uniform(drawn) : drawn});
}

/// A ring's cursor counts through two laps, so it holds the slot and the phase.
void Codegen::emit(sched::AdvanceOp op) {
  AllocaInst *&cursor = cursors[op.getRing()];
  if (!cursor) {
    BasicBlock &entry = function->getEntryBlock();
    IRBuilder<> start(&entry, entry.begin());
    cursor = start.CreateAlloca(start.getInt32Ty());
    start.CreateStore(start.getInt32(0), cursor);
  }
  uint32_t slots = sched::ringOf(op.getRing()).getSlots();
  Register count = thread.CreateLoad(thread.getInt32Ty(), cursor);
  Register next = thread.CreateAdd(count, thread.i32(1)), slot, phase;
  if (isPowerOf2_32(slots)) {
    slot = slots == 1 ? thread.i32(0) : thread.CreateAnd(count, slots - 1);
    phase = thread.CreateAnd(thread.CreateLShr(count, Log2_32(slots)), 1);
  } else {
    Register isSecondLap = thread.CreateICmpUGE(count, thread.i32(slots));
    slot = thread.CreateSelect(
        isSecondLap, thread.CreateSub(count, thread.i32(slots)), count);
    phase = thread.CreateZExt(isSecondLap, thread.getInt32Ty());
    next = thread.CreateSelect(
        thread.CreateICmpEQ(next, thread.getInt32(2 * slots)), thread.i32(0),
        next);
  }
  thread.CreateStore(next, cursor);
  define(op.getSlot(), {slot});
  define(op.getPhase(), {phase});
}

void Codegen::emit(sched::WaitOp op) {
  thread.effect(formatv("{{ .reg .pred ended;\n"
                        "again: mbarrier.{0}_wait.parity.shared::cta.b64 "
                        "ended, [$0], $1;\n"
                        "\t@!ended bra again; }",
                        isHopper() ? "try" : "test"),
                {barrierAt(op.getRing(), op.getBarrier(), scalar(op.getSlot())),
                 scalar(op.getPhase())});
  // To a dot, gathered rows are threads' writes. The gatherer cannot fence
  // them, since it has gone on by the time they land.
  sched::RingOp ring = sched::ringOf(op.getRing());
  if (op.getBarrier() == Barrier::Full && sched::isGatheredInto(ring) &&
      sched::isOpenedFor<sched::DotOp>(ring))
    emit(sched::FenceOp());
}

/// Whether threads read or write the ring themselves, and not only through
/// dots.
static bool isTouchedByLanes(sched::RingOp ring) {
  return any_of(ring->getUsers(), IsaPred<sched::GatherOp, sched::ScatterOp>) ||
         sched::isOpenedFor<sched::ReadOp, sched::WriteOp>(ring);
}

void Codegen::emit(sched::ArriveOp op) {
  // One lane arrives for its warp, so the others must have finished.
  sched::RingOp ring = sched::ringOf(op.getRing());
  bool endsGather =
      op.getBarrier() == Barrier::Full && sched::isGatheredInto(ring);
  if (hasLanes || endsGather ||
      (group && (!isHopper() || isTouchedByLanes(ring))))
    thread.effect("bar.warp.sync -1;");
  thread.effect("@$0 mbarrier.arrive.shared::cta.b64 _, [$1];",
                {leads(), barrierAt(op.getRing(), op.getBarrier(),
                                    scalar(op.getSlot()))});
}

/// Other roles never come here, so this is not `bar`, which is for all threads.
void Codegen::emit(sched::MeetOp op) {
  thread.effect(formatv("barrier.{0} $0, {1};",
                        op.getPass() ? "arrive" : "sync",
                        op.getGroups() * sched::ThreadsPerGroup),
                scalar(op.getPoint()));
}

void Codegen::emit(sched::FenceOp) {
  if (isHopper())
    thread.effect("fence.proxy.async.shared::cta;");
}
