// An access to global memory takes its time by its instructions and their rows,
// and not by its bytes. In a fragment, a thread has only pairs of adjacent
// elements. So for a 16-bit one, the four lanes that share a row trade their
// pairs until each has four or eight.

#ifndef ATTILE_BACKENDS_NVPTX_LONGRUNS_H
#define ATTILE_BACKENDS_NVPTX_LONGRUNS_H

#include "backends/nvptx/Thread.h"

namespace attile::nvptx {

class LongRuns {
public:
  /// Any other tile, or a scalar, stays as it is.
  explicit LongRuns(mlir::Type tile);

  /// The tile, in the layout with long runs.
  mlir::Type type() const { return lengthened; }
  /// Goes from either layout to the other.
  Registers trade(Thread &thread, llvm::ArrayRef<Register> elements) const;

private:
  mlir::Type lengthened;
  /// Each of these bits of a lane's number changes places with the same bit of
  /// a pair's.
  llvm::SmallVector<unsigned, 2> bits;
};

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_LONGRUNS_H
