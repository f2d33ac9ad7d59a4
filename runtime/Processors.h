// What a kernel's host part knows of where its launches run.

#ifndef ATTILE_RUNTIME_PROCESSORS_H
#define ATTILE_RUNTIME_PROCESSORS_H

#include <cstdint>

namespace attile {

/// The values of `processors()` and of `for_gpu()`.
struct Processors {
  std::int64_t count = 0;
  bool areGpu = false;
};

} // namespace attile

#endif // ATTILE_RUNTIME_PROCESSORS_H
