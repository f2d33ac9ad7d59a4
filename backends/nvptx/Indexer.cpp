#include "backends/nvptx/Indexer.h"

using namespace llvm;
using namespace attile::nvptx;

Indexer::Indexer(Thread &thread, Register address, ArrayRef<Axis> axes)
    : thread(thread), base(address), sharedFit(thread.getTrue()) {
  for (const Axis &axis : axes) {
    if (!all_equal(*axis.indices) ||
        (&axis == &axes.back() && varying.empty())) {
      varying.push_back(axis);
      continue;
    }
    shared.push_back(axis);
    sharedFit = thread.CreateAnd(fits(axis), sharedFit);
    base = along(axis, base, 0);
  }
}

Registers Indexer::inRunsOf(int64_t length, const Registers &validity,
                            RunAccess act) {
  Registers ends = map_to_vector<4>(varying, std::mem_fn(&Axis::extent));
  ends.back() = thread.CreateAnd(ends.back(), thread.i32(-length));
  ends.front() = thread.CreateSelect(sharedFit, ends.front(), thread.i32(0));
  // The strays themselves say whether there are any. With a flag for that, the
  // assembler would keep every element's predicate, to find them later.
  // Zero is no stray, unless nothing fits.
  Registers strays(ends.size(), thread.i32(0)), given;
  Register anyIsValid = thread.getFalse();
  for (int64_t number = 0; number < std::ssize(validity); number += length) {
    Register address = base, isInside = validity[number];
    anyIsValid = thread.CreateOr(isInside, anyIsValid);
    for (auto [axis, end, stray] : zip_equal(varying, ends, strays)) {
      Register index = (*axis.indices)[number];
      Register fit = thread.CreateICmpULT(index, end);
      stray = thread.CreateSelect(
          thread.CreateAnd(validity[number], thread.CreateNot(fit)), index,
          stray);
      isInside = thread.CreateAnd(isInside, fit);
      address = along(axis, address, number);
    }
    given.append(act(address, isInside, number, length));
  }
  Registers has;
  for (auto [stray, end] : zip_equal(strays, ends))
    has.push_back(thread.CreateSelect(thread.CreateIsNull(end), anyIsValid,
                                      thread.CreateIsNotNull(stray)));
  // Of a run that the extent cuts, the first index outside is the extent.
  if (length > 1)
    strays.back() = thread.CreateBinaryIntrinsic(Intrinsic::umax, strays.back(),
                                                 varying.back().extent);
  return to_vector<4>(concat<Register>(strays, has, given));
}

Registers Indexer::checkEach(ArrayRef<Register> found, Check check) {
  ArrayRef<Register> has = found.slice(varying.size(), varying.size());
  for (const Axis &axis : shared)
    check(axis, thread.CreateOr(thread.CreateNot(has.front()), fits(axis)),
          axis.indices->front());
  for (auto [axis, hasOne, stray] : zip(varying, has, found))
    check(axis, thread.CreateNot(hasOne), stray);
  return Registers(found.drop_front(2 * varying.size()));
}

Register Indexer::fits(const Axis &axis) {
  return thread.CreateICmpULT(axis.indices->front(), axis.extent);
}

Register Indexer::along(const Axis &axis, Register address, int64_t number) {
  Register index =
      thread.CreateZExt((*axis.indices)[number], thread.getInt64Ty());
  return thread.CreatePtrAdd(address, thread.CreateMul(index, axis.byteStride));
}
