// Takes and gives up the GIL.
//
// Before 3.14, a Python that is exiting ends any daemon thread that asks for
// the GIL by unwinding its stack, which aborts the process at the first
// destructor. Here such a thread sleeps instead, as it does since then.

#ifndef ATTILE_PYTHON_GIL_H
#define ATTILE_PYTHON_GIL_H

#include <Python.h>
#include <unistd.h>

namespace attile::python {

template <typename Take>
auto takeOrSleep(Take take) {
  try {
    return take();
  } catch (...) {
    while (true)
      pause();
  }
}

class WithGil {
public:
  WithGil() = default;
  WithGil(const WithGil &) = delete;
  WithGil &operator=(const WithGil &) = delete;
  ~WithGil() { PyGILState_Release(state); }

private:
  PyGILState_STATE state = takeOrSleep(PyGILState_Ensure);
};

class WithoutGil {
public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil &) = delete;
  WithoutGil &operator=(const WithoutGil &) = delete;
  ~WithoutGil() {
    takeOrSleep([&] { PyEval_RestoreThread(state); });
  }

private:
  PyThreadState *state = PyEval_SaveThread();
};

} // namespace attile::python

#endif // ATTILE_PYTHON_GIL_H
