#include "api/Locks.h"

#include "interpreter/Interpreter.h"

#include <pthread.h>

#include <memory>

namespace attile {

static void beforeFork() {
  locks().compiler.lock();
  locks().tables.lock();
  interpreter::releaseThreads();
}

static void inParent() {
  locks().tables.unlock();
  locks().compiler.unlock();
}

/// The child's thread has a new identity, so it may not unlock them.
static void inChild() { std::construct_at(&locks()); }

Locks &locks() {
  // Never destroyed: kernels in other static objects outlive it otherwise.
  static Locks *shared = [] {
    pthread_atfork(beforeFork, inParent, inChild);
    return new Locks;
  }();
  return *shared;
}

} // namespace attile
