#include "runtime/Driver.h"

#include "runtime/Format.h"
#include "runtime/Try.h"

#include <dlfcn.h>

namespace attile::cuda {

constexpr const char *NeededDriver =
    "attile needs release 545 or later, and 570 for Blackwell";

static Expected<Driver> openDriver() {
  // Never closed: whoever else uses the GPU shares it.
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fail(ErrorKind::Device,
                text::format("cannot open NVIDIA's driver: {}", dlerror()));
  Driver driver{};
#define ATTILE_FIND(member, symbol, ...)                                       \
  driver.member =                                                              \
      reinterpret_cast<decltype(driver.member)>(dlsym(library, #symbol));      \
  if (!driver.member)                                                          \
    return fail(ErrorKind::Device,                                             \
                text::format("NVIDIA's driver is too old: it lacks {}; {}",    \
                             #symbol, NeededDriver));
  ATTILE_DRIVER_FUNCTIONS(ATTILE_FIND)
#undef ATTILE_FIND
  ATTILE_TRY(driver.check(driver.init(0), "start NVIDIA's driver"));
  return driver;
}

const Expected<Driver> &Driver::get() {
  // Never destroyed, so that destructors that run at exit may still call it.
  static const auto *driver = new Expected<Driver>(openDriver());
  return *driver;
}

std::unexpected<Failure> Driver::describe(Status status,
                                          const char *action) const {
  const char *text = nullptr;
  errorString(status, &text);
  std::string message = text::format("cannot {}: {} (CUDA error {})", action,
                                     text ? text : "unknown error", status);
  if (status == UnsupportedPtxVersion)
    message += text::format(". NVIDIA's driver is too old; {}", NeededDriver);
  if (status == NotInitialized)
    message += ". A child of fork() cannot use a GPU once its parent has; "
               "start it with multiprocessing's \"spawn\"";
  return fail(ErrorKind::Device, std::move(message));
}

} // namespace attile::cuda
