// Compiles only if Driver.h agrees with NVIDIA's own header.

#include "runtime/Driver.h"

#include <cuda.h>

#include <string_view>
#include <type_traits>

namespace attile::cuda {
namespace {

/// Whether `Ours` may stand for `Theirs`: the same, but for enumerations and
/// for structures that attile does not look into.
template <typename Ours, typename Theirs>
constexpr bool standsFor() {
  if constexpr (std::is_same_v<Ours, Theirs>)
    return true;
  else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>)
    return std::is_same_v<Theirs, CUtensorMap *> ||
           std::is_same_v<Theirs, const CUlaunchConfig *> ||
           standsFor<std::remove_pointer_t<Ours>,
                     std::remove_pointer_t<Theirs>>();
  else
    return std::is_same_v<Ours, int> && std::is_enum_v<Theirs> &&
           sizeof(Theirs) == sizeof(int);
}

template <typename... Ours, typename... Theirs>
constexpr bool agree(Status (*)(Ours...), CUresult (*)(Theirs...)) {
  return (standsFor<Ours, Theirs>() && ...);
}

// The header renames a function to its current version with a macro, so each
// symbol must be one that it leaves alone.
#define ATTILE_EXPANDED(symbol) #symbol
#define ATTILE_CHECK(member, symbol, ...)                                      \
  static_assert(agree(decltype(Driver::member){}, decltype(&symbol){}));       \
  static_assert(std::string_view(#symbol) == ATTILE_EXPANDED(symbol));
ATTILE_DRIVER_FUNCTIONS(ATTILE_CHECK)

static_assert(NotInitialized == CUDA_ERROR_NOT_INITIALIZED);
static_assert(UnsupportedPtxVersion == CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
static_assert(AttributeSharedBytes ==
              CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
static_assert(AttributeMultiprocessors ==
              CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
static_assert(AttributeCapabilityMajor ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
static_assert(AttributeCapabilityMinor ==
              CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
static_assert(FunctionMaxDynamicSharedBytes ==
              CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
static_assert(JitLineInfo == CU_JIT_GENERATE_LINE_INFO);
static_assert(JitErrorLog == CU_JIT_ERROR_LOG_BUFFER);
static_assert(JitErrorLogBytes == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES);
static_assert(CaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
static_assert(HostAllocPortable == CU_MEMHOSTALLOC_PORTABLE);
static_assert(HostAllocMapped == CU_MEMHOSTALLOC_DEVICEMAP);
static_assert(MapTypeU8 == CU_TENSOR_MAP_DATA_TYPE_UINT8);
static_assert(MapTypeI32 == CU_TENSOR_MAP_DATA_TYPE_INT32);
static_assert(MapTypeI64 == CU_TENSOR_MAP_DATA_TYPE_INT64);
static_assert(MapTypeF16 == CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
static_assert(MapTypeF32 == CU_TENSOR_MAP_DATA_TYPE_FLOAT32);
static_assert(MapTypeBF16 == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16);
static_assert(MapInterleaveNone == CU_TENSOR_MAP_INTERLEAVE_NONE);
static_assert(MapSwizzleNone == CU_TENSOR_MAP_SWIZZLE_NONE);
static_assert(MapSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B);
static_assert(MapPromotion128 == CU_TENSOR_MAP_L2_PROMOTION_L2_128B);
static_assert(MapFillZero == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
static_assert(sizeof(CUtensorMap) == 128);
static_assert(LaunchStartsEarly ==
              CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) ==
              offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, threads) ==
              offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, sharedBytes) ==
              offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) ==
              offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) ==
              offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attributeCount) ==
              offsetof(CUlaunchConfig, numAttrs));

} // namespace
} // namespace attile::cuda
