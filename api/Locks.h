// The locks that calls share. They are few and belong to the process, so that
// fork() can wait for them: its child then inherits none that is held.

#ifndef ATTILE_API_LOCKS_H
#define ATTILE_API_LOCKS_H

#include <mutex>
#include <shared_mutex>

namespace attile {

/// In the order in which they are taken.
struct Locks {
  /// For MLIR and LLVM.
  std::mutex compiler;
  /// For every table of code that has been made. It is held briefly.
  std::shared_mutex tables;
};

Locks &locks();

} // namespace attile

#endif // ATTILE_API_LOCKS_H
