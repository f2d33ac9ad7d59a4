#include "lowering/Rings.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;
using sched::Barrier;
using sched::RingOp;

sched::RingOp lowering::declareRing(Operation *before, Location loc,
                                    StringRef name, ArrayRef<int64_t> shape,
                                    Type element, int64_t writers,
                                    int64_t readers) {
  OpBuilder builder(before);
  auto ring = sched::RingOp::create(
      builder, loc, sched::RingType::get(loc.getContext(), shape, element),
      name, /*slots=*/1, writers, readers, /*offset=*/nullptr,
      /*supplied=*/false);
  grow(ring, shape);
  return ring;
}

void lowering::grow(sched::RingOp ring, ArrayRef<int64_t> shape) {
  sched::RingType type = ring.getType();
  SmallVector<int64_t> grown;
  for (auto [has, needs] : llvm::zip_equal(type.getShape(), shape))
    grown.push_back(std::max(has, needs));
  auto roundUp = [](int64_t &size, int64_t unit) {
    size = llvm::divideCeilSigned(size, unit) * unit;
  };
  roundUp(grown.back(),
          sched::PanelBytes / sched::bytesOf(type.getElementType()));
  if (grown.size() == 2)
    roundUp(grown.front(), sched::SwizzleBytes / sched::PanelBytes);
  ring.getResult().setType(
      sched::RingType::get(type.getContext(), grown, type.getElementType()));
}

RingOp lowering::ringCopiedBy(Operation *op) {
  if (auto copy = dyn_cast<sched::CopyInOp>(op))
    return sched::ringOf(copy.getRing());
  if (auto gather = dyn_cast<sched::GatherInOp>(op))
    return sched::ringOf(
        gather.getWindow().getDefiningOp<sched::WindowOp>().getRing());
  RingOp ring;
  if (auto wait = dyn_cast<sched::WaitOp>(op);
      wait && wait.getBarrier() == Barrier::Free)
    ring = sched::ringOf(wait.getRing());
  if (auto arrive = dyn_cast<sched::ArriveOp>(op);
      arrive && arrive.getBarrier() == Barrier::Full)
    ring = sched::ringOf(arrive.getRing());
  return ring && sched::isFetchedInto(ring) ? ring : nullptr;
}

int64_t lowering::dataBytes(RingOp ring) {
  return ring.getSlots() * sched::slotBytes(ring.getType());
}

int64_t lowering::layOut(tile::LaunchOp launch) {
  auto sharesMemory = [](RingOp ring) {
    return ring.getWriters() == 0 || ring->hasAttr(OverlaidAttribute);
  };
  int64_t end = 0, barriers = 0;
  for (RingOp ring : launch.getOps<RingOp>()) {
    barriers += sched::barrierBytes(ring);
    if (sharesMemory(ring)) {
      ring.setOffset(0);
      end = std::max<int64_t>(
          end, llvm::alignTo(dataBytes(ring), sched::SwizzleBytes));
    }
  }
  for (int64_t alignment : {sched::SwizzleBytes, sched::PanelBytes}) {
    for (RingOp ring : launch.getOps<RingOp>()) {
      if (sharesMemory(ring) || sched::alignmentOf(ring.getType()) != alignment)
        continue;
      ring.setOffset(end);
      end += dataBytes(ring);
    }
  }
  return end + barriers;
}

bool lowering::deepen(RingOp ring, unsigned slots, int64_t sharedBytes) {
  unsigned before = ring.getSlots();
  ring.setSlots(slots);
  if (layOut(ring->getParentOfType<tile::LaunchOp>()) <= sharedBytes)
    return true;
  ring.setSlots(before);
  return false;
}

Slot Slot::advance(Emitter &emit, sched::RingOp ring) {
  auto op = sched::AdvanceOp::create(emit, emit.getI32Type(), emit.getI32Type(),
                                     ring);
  return {ring, op.getSlot(), op.getPhase()};
}

void Slot::waitFree(Emitter &emit) const {
  // The readers freed it in the phase before; on the first lap this passes.
  Slot{ring, index, emit.differ(phase, 1)}.waitRead(emit);
}

void Slot::waitFull(Emitter &emit) const {
  sched::WaitOp::create(emit, Barrier::Full, sched::RingOp(ring), index, phase);
}

void Slot::waitRead(Emitter &emit) const {
  sched::WaitOp::create(emit, Barrier::Free, sched::RingOp(ring), index, phase);
}

void Slot::publish(Emitter &emit) const {
  sched::ArriveOp::create(emit, Barrier::Full, sched::RingOp(ring), index);
}

void Slot::release(Emitter &emit) const {
  sched::ArriveOp::create(emit, Barrier::Free, sched::RingOp(ring), index);
  if (ring->hasAttr(OverlaidAttribute))
    waitRead(emit);
}
