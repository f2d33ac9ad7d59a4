// With q = 0 and v[j] = j, attention gives each row the average of the
// positions that it sees. This checks that, at a length that was not compiled
// for.

#include "attention.h"

#include <cuda.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int Tokens = 100, Dim = 64;
constexpr std::size_t Bytes = sizeof(std::uint16_t) * Tokens * Dim;

static void check(const char *error) {
  if (error) {
    std::fprintf(stderr, "%s\n", error);
    std::exit(1);
  }
}

static void check(CUresult status) {
  const char *error = nullptr;
  if (status != CUDA_SUCCESS)
    cuGetErrorString(status, &error);
  check(error);
}

/// The memory lasts until the program ends.
static void *allocate(std::size_t bytes) {
  CUdeviceptr address = 0;
  check(cuMemAllocAsync(&address, bytes, nullptr));
  return reinterpret_cast<void *>(address);
}

/// A bf16 tensor whose row `j` is all `step * j`.
static attile_tensor ramp(float step) {
  std::vector<std::uint16_t> values(Bytes / 2);
  for (int i = 0; i < Tokens * Dim; ++i)
    values[i] = std::bit_cast<std::uint32_t>(step * float(i / Dim)) >> 16;
  std::array<std::int64_t, 4> shape{1, Tokens, 1, Dim};
  attile_tensor tensor =
      attile_row_major(allocate(Bytes), ATTILE_BF16, 4, shape.data());
  check(cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(tensor.data),
                          values.data(), Bytes, nullptr));
  check(cuCtxSynchronize());
  return tensor;
}

int main() {
  CUcontext context = nullptr;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxPushCurrent(context));

  attention_call call{.q = ramp(0), .k = ramp(1), .v = ramp(1), .scale = 0.125};
  call.out.data = allocate(Bytes);
  call.lse.data = allocate(sizeof(float) * Tokens);
  for (bool causal : {false, true}) {
    call.causal = causal;
    std::size_t workspaceBytes = 0;
    check(attention_prepare(&call, 0, &workspaceBytes));
    check(attention_launch(&call, 0, allocate(workspaceBytes), nullptr));

    std::vector<std::uint16_t> out(Bytes / 2);
    check(cuMemcpyDtoHAsync(out.data(),
                            reinterpret_cast<CUdeviceptr>(call.out.data), Bytes,
                            nullptr));
    check(attile_synchronize());
    for (int i = 0; i < Tokens * Dim; ++i)
      if (std::bit_cast<float>(std::uint32_t{out[i]} << 16) !=
          float(causal ? i / Dim : Tokens - 1) / 2)
        check("a row is not the average of what it sees");
    std::printf("causal=%d ok\n", causal);
  }
}
