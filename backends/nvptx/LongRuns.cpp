#include "backends/nvptx/LongRuns.h"

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;

LongRuns::LongRuns(mlir::Type tile) : lengthened(tile) {
  Frame frame(tile);
  if (frame.rank() != 2 || frame.map(1) != sched::AxisMap::columns() ||
      sched::bytesOf(getElementTypeOrSelf(tile)) != 2 ||
      frame.count(1) % 4 != 0)
    return;
  bool hasEights = frame.count(1) % 8 == 0;
  bits = {1};
  if (hasEights)
    bits.push_back(2);
  lengthened =
      cast<mlir::RankedTensorType>(tile).cloneWithEncoding(sched::layoutOf(
          tile.getContext(),
          {frame.map(0), sched::AxisMap(hasEights ? "...01" : "..10")}));
}

Registers LongRuns::trade(Thread &thread, ArrayRef<Register> elements) const {
  if (bits.empty())
    return Registers(elements);
  Registers pairs = thread.toWords(elements);
  for (unsigned bit : bits) {
    Register isUpper =
        thread.CreateIsNotNull(thread.CreateAnd(thread.id(), bit));
    for (size_t number : seq(pairs.size())) {
      if (number & bit)
        continue;
      Register &low = pairs[number], &high = pairs[number | bit];
      Register traded =
          thread.fromLane(thread.CreateSelect(isUpper, low, high), bit);
      low = thread.CreateSelect(isUpper, traded, low);
      high = thread.CreateSelect(isUpper, high, traded);
    }
  }
  return thread.fromWords(pairs, elements.front()->getType(),
                          std::ssize(elements));
}
