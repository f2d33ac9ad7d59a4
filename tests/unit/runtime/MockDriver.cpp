#include "tests/unit/runtime/MockDriver.h"

#include "runtime/Driver.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <utility>

// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st {};
struct CUfunc_st {
  std::string ptx;
  int sharedLimit = 48 << 10;
};
struct CUmod_st {
  CUfunc_st function;
};
// NOLINTEND(readability-identifier-naming)

using namespace attile;
using namespace attile::cuda;

namespace {

constexpr Status InvalidValue = 1, OutOfMemory = 2, NoDevice = 100,
                 InvalidDevice = 101, InvalidContext = 201, InvalidPtx = 218,
                 NotFound = 500, LaunchFailed = 719, Capturing = 900;

constexpr int SharedBytes = 227 << 10;

CUctx_st primary;
thread_local int pushed = 0;
thread_local int captureMode = 0;
pid_t initializedBy = 0;
std::mutex allocationsMutex;
/// Where each allocation starts, by where it ends.
std::map<Address, Address> allocations;
std::set<Address> inGraphs;

bool has(std::string_view trouble) {
  const char *own = std::getenv("MOCK_TROUBLE");
  return own && own == trouble;
}

void *allocate(std::size_t bytes) {
  void *data = nullptr;
  if (bytes == 0 || posix_memalign(&data, 256, bytes) != 0)
    return nullptr;
  std::lock_guard lock(allocationsMutex);
  allocations[reinterpret_cast<Address>(data) + bytes] =
      reinterpret_cast<Address>(data);
  return std::memset(data, 0xFF, bytes);
}

void release(void *data) {
  std::lock_guard lock(allocationsMutex);
  allocations.erase(allocations.upper_bound(reinterpret_cast<Address>(data)));
  std::free(data);
}

Status simulate(const std::string &ptx, simulator::Launch launch) {
  launch.isAllocated = [](Address address, std::size_t bytes) {
    auto found = allocations.lower_bound(address + bytes);
    return found != allocations.end() && found->second <= address;
  };
  std::lock_guard lock(allocationsMutex);
  try {
    simulator::run(ptx, launch);
    return 0;
  } catch (const std::exception &fault) {
    std::fprintf(stderr, "%s\n", fault.what());
    return LaunchFailed;
  }
}

/// The status of a call that needs a context.
Status inContext() {
  if (initializedBy != getpid())
    return NotInitialized;
  return pushed > 0 ? 0 : InvalidContext;
}

/// Does a stream's `work` now, or adds it to the graph.
Status enqueue(std::function<Status()> work) {
  if (Status status = inContext())
    return status;
  if (!mock::state().capturing)
    return work();
  mock::state().graph.push_back(std::move(work));
  return 0;
}

/// The status of a call that a captured graph could not replay.
Status outsideCapture() {
  bool refused = mock::state().capturing && captureMode != CaptureModeRelaxed;
  return refused ? Capturing : inContext();
}

template <typename T>
Status fillRows(Address address, std::size_t pitch, T value, std::size_t width,
                std::size_t height) {
  if (address == 0 || address % sizeof(T) != 0)
    return InvalidValue;
  return enqueue([=] {
    for (std::size_t row = 0; row < height; ++row)
      std::fill_n(reinterpret_cast<T *>(address + row * pitch), width, value);
    return 0;
  });
}

} // namespace

mock::State &mock::state() {
  bool simulating = std::getenv("MOCK_SIMULATE");
  static State state{simulating ? 3 : 132, simulating};
  return state;
}

int mock::pushedContexts() { return pushed; }

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

#define ATTILE_DECLARE(member, symbol, ...) Status symbol(__VA_ARGS__);
ATTILE_DRIVER_FUNCTIONS(ATTILE_DECLARE)

void mockSimulate(int processors) {
  mock::state().processors = processors;
  mock::state().simulating = true;
}

Status cuInit(unsigned flags) {
  initializedBy = initializedBy ? initializedBy : getpid();
  return flags ? InvalidValue : has("no GPU") ? NoDevice : 0;
}

Status cuGetErrorString(Status status, const char **text) {
  *text = status == OutOfMemory ? "out of memory"
          : status == NoDevice  ? "no CUDA-capable device is detected"
                                : "the mock refuses";
  return 0;
}

Status cuDeviceGet(int *device, int index) {
  *device = index;
  return index == 0 ? 0 : InvalidDevice;
}

Status cuDeviceGetAttribute(int *value, int attribute, int) {
  *value =
      std::map<int, int>{{AttributeMultiprocessors, mock::state().processors},
                         {AttributeCapabilityMajor, has("old GPU") ? 7 : 9},
                         {AttributeCapabilityMinor, 0},
                         {AttributeSharedBytes, SharedBytes}}
          .at(attribute);
  return 0;
}

Status cuDevicePrimaryCtxRetain(Context *context, int) {
  *context = &primary;
  return 0;
}

Status cuDevicePrimaryCtxRelease_v2(int) { return 0; }

Status cuCtxGetCurrent(Context *context) {
  *context = pushed > 0 ? &primary : nullptr;
  return 0;
}

Status cuCtxPushCurrent_v2(Context context) {
  ++pushed;
  return context == &primary ? 0 : InvalidContext;
}

Status cuCtxPopCurrent_v2(Context *) {
  return --pushed < 0 ? InvalidContext : 0;
}

Status cuCtxSynchronize() {
  return mock::state().capturing ? Capturing : inContext();
}

Status cuStreamSynchronize(Stream) { return cuCtxSynchronize(); }

Status cuStreamGetId(Stream stream, unsigned long long *number) {
  *number = reinterpret_cast<std::uintptr_t>(stream);
  return mock::state().capturing ? Capturing : inContext();
}

Status cuStreamIsCapturing(Stream, int *status) {
  *status = mock::state().capturing;
  return inContext();
}

Status cuThreadExchangeStreamCaptureMode(int *mode) {
  std::swap(*mode, captureMode);
  return 0;
}

Status cuModuleLoadDataEx(Module *module, const void *image, unsigned count,
                          int *options, void **values) {
  if (Status status = outsideCapture())
    return status;
  if (has("old driver"))
    return UnsupportedPtxVersion;
  std::string ptx = static_cast<const char *>(image);
  if (ptx.contains(".entry")) {
    *module = new CUmod_st{{std::move(ptx)}};
    ++mock::state().modulesLoaded;
    return 0;
  }
  auto option = [&](int name) {
    return values[std::find(options, options + count, name) - options];
  };
  std::snprintf(static_cast<char *>(option(JitErrorLog)),
                reinterpret_cast<std::size_t>(option(JitErrorLogBytes)),
                "line 1; fatal: no entry");
  return InvalidPtx;
}

Status cuModuleUnload(Module module) {
  delete module;
  return inContext();
}

Status cuModuleGetFunction(Function *function, Module module,
                           const char *name) {
  *function = &module->function;
  bool found = module->function.ptx.find(std::string(".entry ") + name + "(") !=
               std::string::npos;
  return found ? inContext() : NotFound;
}

Status cuFuncSetAttribute(Function function, int attribute, int value) {
  if (attribute != FunctionMaxDynamicSharedBytes || value > SharedBytes)
    return InvalidValue;
  function->sharedLimit = value;
  return inContext();
}

Status cuLaunchKernelEx(const LaunchConfig *config, Function function,
                        void **parameters, void **extra) {
  unsigned x = config->blocks[0], threads = config->threads[0],
           sharedBytes = config->sharedBytes;
  Stream stream = config->stream;
  bool startsEarly = config->attributeCount == 1 &&
                     config->attributes->name == LaunchStartsEarly &&
                     config->attributes->value[0];
  if (x == 0 || x >> 31 || threads == 0 || threads > 1024 || extra ||
      config->blocks[1] * config->blocks[2] * config->threads[1] *
              config->threads[2] !=
          1 ||
      std::cmp_greater(sharedBytes, function->sharedLimit) ||
      (startsEarly && !function->ptx.contains("griddepcontrol.wait")))
    return InvalidValue;
  if (mock::state().simulating) {
    // The parameter is declared as `.b8 name_param_0[size]`.
    std::size_t size =
        std::stoi(function->ptx.substr(function->ptx.find("_param_0[") + 9, 9));
    auto copy = std::shared_ptr<void>(std::aligned_alloc(64, size), std::free);
    std::memcpy(copy.get(), parameters[0], size);
    return enqueue([=] {
      void *parameter = copy.get();
      return simulate(function->ptx, {x, threads, sharedBytes, &parameter});
    });
  }
  if (mock::state().onLaunch)
    mock::state().onLaunch({x, threads, sharedBytes, stream,
                            static_cast<std::uint64_t *>(parameters[0])});
  return inContext();
}

Status cuTensorMapEncodeTiled(void *out, int type, std::uint32_t rank,
                              void *address, const std::uint64_t *extents,
                              const std::uint64_t *strides,
                              const std::uint32_t *box,
                              const std::uint32_t *steps, int interleave,
                              int swizzle, int promotion, int fill) {

  mock::TensorMap map{reinterpret_cast<std::uint64_t>(address),
                      {},
                      {},
                      {},
                      type,
                      static_cast<int>(rank),
                      swizzle,
                      promotion,
                      fill};
  unsigned inner = box[0] * map.elementBytes();
  bool valid = reinterpret_cast<std::uintptr_t>(out) % 64 == 0 && rank >= 1 &&
               rank <= 5 && map.address % 16 == 0 && interleave == 0 &&
               inner % 16 == 0 && (swizzle == 0 || inner <= 16U << swizzle);
  for (unsigned i = 0; valid && i < rank; ++i) {
    map.extents[i] = extents[i];
    map.box[i] = box[i];
    valid = extents[i] > 0 && extents[i] <= 1ULL << 32 && box[i] > 0 &&
            box[i] <= 256 && steps[i] == 1;
    if (i > 0) {
      map.strides[i - 1] = strides[i - 1];
      valid &= strides[i - 1] % 16 == 0 && strides[i - 1] < 1ULL << 40;
    }
  }
  std::memcpy(out, &map, sizeof(map));
  return valid ? inContext() : InvalidValue;
}

Status cuMemAllocAsync(Address *address, std::size_t bytes, Stream) {
  if (mock::state().capturing && captureMode != CaptureModeRelaxed)
    return Capturing;
  if (mock::state().liveAllocations >= mock::state().mostAllocations)
    return OutOfMemory;
  void *data = allocate(bytes);
  if (!data)
    return InvalidValue;
  *address = reinterpret_cast<Address>(data);
  ++mock::state().liveAllocations;
  if (mock::state().capturing)
    inGraphs.insert(*address);
  return inContext();
}

Status cuMemFreeAsync(Address address, Stream) {
  if (Status status = outsideCapture())
    return status;
  if (mock::state().capturing && !inGraphs.erase(address))
    return InvalidValue;
  // A graph keeps its memory for as long as it lives.
  std::shared_ptr<void> memory(reinterpret_cast<void *>(address), release);
  --mock::state().liveAllocations;
  return enqueue([memory] { return 0; });
}

Status cuMemAlloc_v2(Address *address, std::size_t bytes) {
  if (Status status = outsideCapture())
    return status;
  *address = reinterpret_cast<Address>(allocate(bytes));
  return 0;
}

Status cuMemHostAlloc(void **data, std::size_t bytes, unsigned flags) {
  if (Status status = outsideCapture())
    return status;
  *data = allocate(bytes);
  return flags & HostAllocMapped ? 0 : InvalidValue;
}

Status cuMemFreeHost(void *data) {
  release(data);
  return 0;
}

Status cuMemHostGetDevicePointer_v2(Address *address, void *data, unsigned) {
  *address = reinterpret_cast<Address>(data);
  return inContext();
}

Status cuMemsetD8Async(Address at, unsigned char value, std::size_t count,
                       Stream) {
  return fillRows(at, 0, value, count, 1);
}

Status cuMemsetD16Async(Address at, unsigned short value, std::size_t count,
                        Stream) {
  return fillRows(at, 0, value, count, 1);
}

Status cuMemsetD32Async(Address at, unsigned value, std::size_t count, Stream) {
  return fillRows(at, 0, value, count, 1);
}

Status cuMemsetD2D32Async(Address at, std::size_t pitch, unsigned value,
                          std::size_t width, std::size_t height, Stream) {
  return fillRows(at, pitch, value, width, height);
}

Status cuMemcpyHtoDAsync_v2(Address to, const void *from, std::size_t bytes,
                            Stream) {
  std::memcpy(reinterpret_cast<void *>(to), from, bytes);
  return inContext();
}

Status cuMemcpyDtoHAsync_v2(void *to, Address from, std::size_t bytes, Stream) {
  std::memcpy(to, reinterpret_cast<const void *>(from), bytes);
  return inContext();
}

} // extern "C"
// NOLINTEND(readability-identifier-naming)
