// Files of tensors: .npy, .npz, .safetensors, and saved calls.

#include "api/Debugging.h"
#include "tests/fuzz/Fuzzer.h"
#include "tools/attile/Elements.h"
#include "tools/attile/TensorFiles.h"

#include <sys/mman.h>
#include <unistd.h>

using namespace attile;
using namespace attile::cli;

static void readAll(const TensorFile &file) {
  for (const std::string &name : file.names)
    attempt([&] { summarize(file.read(name)); });
}

static void readCall(std::string_view bytes) {
  int file = memfd_create("call", 0);
  if (write(file, bytes.data(), bytes.size()) != std::ssize(bytes))
    std::abort();
  attempt([&] {
    SavedCall call = SavedCall::read("/proc/self/fd/" + std::to_string(file));
    call.kernel(call.named(),
                {.shapesOnly = true, .processors = call.processors});
  });
  close(file);
}

static void fuzz(std::string_view input) {
  attempt([&] { formatNpy(readNpy(input, "npy")); });
  attempt([&] { readAll(openNpz(std::string(input), "npz")); });
  attempt([&] { readAll(openSafetensors(std::string(input), "safetensors")); });
  readCall(input);
}
