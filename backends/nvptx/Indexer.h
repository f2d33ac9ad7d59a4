// Finds the addresses of a gather or a scatter, and its indices that are
// outside the tensor.
//
// An index that all of a thread's elements share is tested once. If it is
// outside, the first of the other axes has no room, so each valid element
// fails.

#ifndef ATTILE_BACKENDS_NVPTX_INDEXER_H
#define ATTILE_BACKENDS_NVPTX_INDEXER_H

#include "backends/nvptx/Thread.h"

namespace attile::nvptx {

/// Reads or writes the `count` adjacent elements of a tile from its `first` on.
using RunAccess = llvm::function_ref<Registers(Register address, Register valid,
                                               int64_t first, int64_t count)>;

class Indexer {
public:
  struct Axis {
    size_t number;
    const Registers *indices;
    Register extent, byteStride;
  };
  using Check =
      llvm::function_ref<void(const Axis &, Register holds, Register index)>;

  Indexer(Thread &thread, Register address, llvm::ArrayRef<Axis> axes);

  /// Calls `act` on runs of `length`. Returns a stray index for each axis that
  /// varies, then whether it has one, and then all that `act` gives.
  Registers inRunsOf(int64_t length, const Registers &validity, RunAccess act);
  /// Takes what `inRunsOf` returned. Checks each axis, in the order of blame,
  /// and returns what `act` gave.
  Registers checkEach(llvm::ArrayRef<Register> found, Check check);

private:
  Register fits(const Axis &axis);
  Register along(const Axis &axis, Register address, int64_t number);

  Thread &thread;
  llvm::SmallVector<Axis> shared, varying;
  Register base, sharedFit;
};

} // namespace attile::nvptx

#endif // ATTILE_BACKENDS_NVPTX_INDEXER_H
