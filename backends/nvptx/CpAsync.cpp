// Copies into a ring on a GPU with no copy engine. Each thread of a group
// starts copies of 16 bytes, which fill with zeros what is not valid, and has
// the slot's barrier told when they have landed.

#include "backends/nvptx/Codegen.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
using sched::ThreadsPerGroup;

static constexpr int64_t CopyBytes = 16;

void Codegen::emitCpAsync(sched::CopyInOp op) {
  View view = viewOf(op.getView());
  sched::RingType ring = op.getRing().getType();
  int64_t bytes = sched::bytesOf(ring.getElementType()),
          chunk = CopyBytes / bytes;
  bool isMatrix = op.getBox().size() == 2;
  // The threads cover a panel's width, or else lie along the one row.
  int64_t across = isMatrix ? sched::PanelBytes / CopyBytes : ThreadsPerGroup;
  Register number = thread.CreateAnd(thread.id(), ThreadsPerGroup - 1);
  Registers own{thread.CreateMul(thread.CreateURem(number, thread.i32(across)),
                                 thread.i32(chunk))};
  if (isMatrix)
    own.insert(own.begin(), thread.CreateUDiv(number, thread.i32(across)));
  Corner corner = cornerIn(op, view, own);
  Registers place = own;
  place.front() = thread.CreateAdd(place.front(), thread.i32(op.getRow()));

  int64_t rows = isMatrix ? op.getBox().front() : 1,
          columns = op.getBox().back();
  for (int64_t column = 0; column < columns; column += across * chunk) {
    Register first = thread.CreateAdd(corner.firsts.back(), thread.i32(column));
    Register length = thread.CreateSelect(
        thread.CreateAnd(corner.isInside,
                         thread.CreateICmpULT(first, corner.limits.back())),
        thread.CreateMul(
            thread.min(thread.CreateSub(corner.limits.back(), first),
                       thread.i32(chunk)),
            thread.i32(bytes)),
        thread.i32(0));
    for (int64_t row = 0; row < rows; row += ThreadsPerGroup / across) {
      Register source = thread.CreateConstGEP1_64(
                   thread.getInt8Ty(), corner.address, column * bytes),
               size = length;
      SmallVector<int64_t> steps{column};
      Register isInBox =
          thread.CreateICmpSLT(own.back(), thread.i32(columns - column));
      if (isMatrix) {
        steps.insert(steps.begin(), row);
        source = thread.CreateGEP(
            thread.getInt8Ty(), source,
            thread.CreateMul(view.strides[op.getAxes().front()],
                             thread.i64(row * bytes)));
        size = thread.CreateSelect(
            thread.CreateICmpULT(
                thread.CreateAdd(corner.firsts.front(), thread.i32(row)),
                corner.limits.front()),
            size, thread.i32(0));
        isInBox = thread.CreateICmpULT(own.front(), thread.i32(rows - row));
      }
      thread.effect("@$0 cp.async.cg.shared.global [$1], [$2], 16, $3;",
                    {isInBox,
                     addressIn(op.getRing(), op.getSlot(), place, steps),
                     source, size});
    }
  }
  thread.effect(
      "cp.async.mbarrier.arrive.noinc.shared.b64 [$0];",
      barrierAt(op.getRing(), sched::Barrier::Full, scalar(op.getSlot())));
}
