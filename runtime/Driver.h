// The part of the CUDA driver's interface that attile calls. It is declared
// here, and found with dlopen, so that building needs no CUDA toolkit.

#ifndef ATTILE_RUNTIME_DRIVER_H
#define ATTILE_RUNTIME_DRIVER_H

#include "runtime/Failure.h"

#include <array>
#include <cstddef>
#include <cstdint>

// The driver's opaque types, under its own names.
// NOLINTBEGIN(readability-identifier-naming)
struct CUctx_st;
struct CUfunc_st;
struct CUmod_st;
struct CUstream_st;
// NOLINTEND(readability-identifier-naming)

namespace attile::cuda {

using Context = CUctx_st *;
using Function = CUfunc_st *;
using Module = CUmod_st *;
using Stream = CUstream_st *;
using Address = unsigned long long;

/// Zero is success.
using Status = int;

// Values of the driver's enumerations.
constexpr Status NotInitialized = 3;
constexpr Status UnsupportedPtxVersion = 222;
constexpr int AttributeMultiprocessors = 16;
constexpr int AttributeCapabilityMajor = 75;
constexpr int AttributeCapabilityMinor = 76;
constexpr int AttributeSharedBytes = 97;
constexpr int FunctionMaxDynamicSharedBytes = 8;
constexpr int JitErrorLog = 5;
constexpr int JitErrorLogBytes = 6;
constexpr int JitLineInfo = 13;
constexpr int CaptureModeRelaxed = 2;
constexpr unsigned HostAllocPortable = 1;
constexpr unsigned HostAllocMapped = 2;
constexpr int MapTypeU8 = 0;
constexpr int MapTypeI32 = 3;
constexpr int MapTypeI64 = 5;
constexpr int MapTypeF16 = 6;
constexpr int MapTypeF32 = 7;
constexpr int MapTypeBF16 = 9;
constexpr int MapInterleaveNone = 0;
constexpr int MapSwizzleNone = 0;
constexpr int MapSwizzle128 = 3;
constexpr int MapPromotion128 = 2;
constexpr int MapFillZero = 0;
constexpr int LaunchStartsEarly = 6;
/// The handle that names a different stream on each thread.
constexpr std::uintptr_t StreamPerThread = 2;

struct LaunchAttribute {
  int name;
  alignas(8) std::array<int, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> blocks, threads;
  unsigned sharedBytes;
  Stream stream;
  const LaunchAttribute *attributes;
  unsigned attributeCount;
};

// X(member, exported symbol, parameter types...)
#define ATTILE_DRIVER_FUNCTIONS(X)                                             \
  X(init, cuInit, unsigned)                                                    \
  X(errorString, cuGetErrorString, Status, const char **)                      \
  X(getDevice, cuDeviceGet, int *, int)                                        \
  X(getAttribute, cuDeviceGetAttribute, int *, int, int)                       \
  X(retainContext, cuDevicePrimaryCtxRetain, Context *, int)                   \
  X(releaseContext, cuDevicePrimaryCtxRelease_v2, int)                         \
  X(currentContext, cuCtxGetCurrent, Context *)                                \
  X(pushContext, cuCtxPushCurrent_v2, Context)                                 \
  X(popContext, cuCtxPopCurrent_v2, Context *)                                 \
  X(waitForContext, cuCtxSynchronize, void)                                    \
  X(waitForStream, cuStreamSynchronize, Stream)                                \
  X(streamNumber, cuStreamGetId, Stream, unsigned long long *)                 \
  X(isCapturing, cuStreamIsCapturing, Stream, int *)                           \
  X(exchangeCaptureMode, cuThreadExchangeStreamCaptureMode, int *)             \
  X(loadModule, cuModuleLoadDataEx, Module *, const void *, unsigned, int *,   \
    void **)                                                                   \
  X(unloadModule, cuModuleUnload, Module)                                      \
  X(getFunction, cuModuleGetFunction, Function *, Module, const char *)        \
  X(setFunctionAttribute, cuFuncSetAttribute, Function, int, int)              \
  X(launch, cuLaunchKernelEx, const LaunchConfig *, Function, void **,         \
    void **)                                                                   \
  X(encodeMap, cuTensorMapEncodeTiled, void *, int, std::uint32_t, void *,     \
    const std::uint64_t *, const std::uint64_t *, const std::uint32_t *,       \
    const std::uint32_t *, int, int, int, int)                                 \
  X(allocate, cuMemAllocAsync, Address *, std::size_t, Stream)                 \
  X(release, cuMemFreeAsync, Address, Stream)                                  \
  X(allocateForGood, cuMemAlloc_v2, Address *, std::size_t)                    \
  X(allocateHost, cuMemHostAlloc, void **, std::size_t, unsigned)              \
  X(releaseHost, cuMemFreeHost, void *)                                        \
  X(hostAddress, cuMemHostGetDevicePointer_v2, Address *, void *, unsigned)    \
  X(fill8, cuMemsetD8Async, Address, unsigned char, std::size_t, Stream)       \
  X(fill16, cuMemsetD16Async, Address, unsigned short, std::size_t, Stream)    \
  X(fill32, cuMemsetD32Async, Address, unsigned, std::size_t, Stream)          \
  X(fillRows32, cuMemsetD2D32Async, Address, std::size_t, unsigned,            \
    std::size_t, std::size_t, Stream)                                          \
  X(upload, cuMemcpyHtoDAsync_v2, Address, const void *, std::size_t, Stream)  \
  X(download, cuMemcpyDtoHAsync_v2, void *, Address, std::size_t, Stream)

struct Driver {
#define ATTILE_DECLARE(member, symbol, ...) Status (*member)(__VA_ARGS__);
  ATTILE_DRIVER_FUNCTIONS(ATTILE_DECLARE)
#undef ATTILE_DECLARE

  /// The process's driver, opened and initialised by the first call.
  static const Expected<Driver> &get();

  /// Turns the status of a call that was meant to `action` into a failure.
  Expected<> check(Status status, const char *action) const {
    if (status == 0) [[likely]]
      return {};
    return describe(status, action);
  }

private:
  std::unexpected<Failure> describe(Status status, const char *action) const;
};

} // namespace attile::cuda

#endif // ATTILE_RUNTIME_DRIVER_H
