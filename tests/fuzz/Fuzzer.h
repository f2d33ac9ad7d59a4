// Each fuzzer defines `fuzz`. Input may be refused with an attile::Error;
// any other exception, a crash or a hang is a fault.

#ifndef ATTILE_TESTS_FUZZ_FUZZER_H
#define ATTILE_TESTS_FUZZ_FUZZER_H

#include "api/Error.h"

#include <string_view>

static void fuzz(std::string_view input);

template <typename Action>
static void attempt(Action action) {
  try {
    action();
  } catch (const attile::Error &) {
  }
}

extern "C" int LLVMFuzzerTestOneInput(const char *data, std::size_t size) {
  attempt([&] { fuzz({data, size}); });
  return 0;
}

#endif // ATTILE_TESTS_FUZZ_FUZZER_H
