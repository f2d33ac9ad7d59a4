// One GPU: its memory, its kernels, and the failures that they record.

#ifndef ATTILE_RUNTIME_GPU_H
#define ATTILE_RUNTIME_GPU_H

#include "runtime/Driver.h"
#include "runtime/KernelImage.h"
#include "runtime/Tensor.h"

#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <unordered_map>

namespace attile {

/// A kernel that a Gpu has loaded.
struct GpuKernel {
  KernelImage image;
  std::unique_ptr<CUmod_st, cuda::Status (*)(cuda::Module)> module;
  cuda::Function function = nullptr;
  /// What the kernel writes to a FaultRecord to name itself.
  std::uint32_t number = 0;
};

/// One launch of a call, over a grid of about `points` points.
struct GpuLaunch {
  const GpuKernel *kernel = nullptr;
  std::int64_t points = 0;
  std::vector<Operand> operands;
};

/// Of the counter from which a kernel's blocks draw their points.
constexpr int CounterBytes = 4;

/// Works in the device's primary context, which PyTorch and JAX use too. Any
/// thread may call any method, and all but those that wait may be called while
/// a graph is being captured.
///
/// A Gpu and its kernels last as long as the process, because a captured graph
/// may launch them at any time.
class Gpu {
public:
  static Expected<Gpu *> get(int index);

  /// Waits for every GPU that attile has used, and reports the first check that
  /// failed on any stream.
  static Expected<> synchronizeAll();

  Gpu(const Gpu &) = delete;
  Gpu &operator=(const Gpu &) = delete;
  ~Gpu();

  /// The compute capability: 90 for an H100.
  int capability() const { return computeCapability; }
  int multiprocessors() const { return multiprocessorCount; }
  /// The most shared memory that a block may have.
  int sharedBytes() const { return sharedLimit; }
  /// Enough blocks of any size to fill it, for a grid that only it can count.
  int ampleBlocks() const { return 8 * multiprocessorCount; }

  /// Has the driver assemble `image`.
  Expected<const GpuKernel *> load(KernelImage image);

  class Queue;

private:
  struct Faults {
    FaultRecord *record;
    cuda::Address address;
  };
  using HostMemory = std::unique_ptr<void, cuda::Status (*)(void *)>;

  explicit Gpu(const cuda::Driver &driver) : driver(driver) {}
  Expected<> open(int index);
  Expected<Faults> faultsOf(cuda::Stream stream);
  /// Reports and clears `record` if it is ready.
  Expected<> takeFault(FaultRecord &record);
  Expected<> synchronize();

  /// Makes the primary context current until it is destroyed.
  class ContextScope {
  public:
    explicit ContextScope(const Gpu &gpu);
    ContextScope(const ContextScope &) = delete;
    ContextScope &operator=(const ContextScope &) = delete;
    ~ContextScope();

  private:
    const cuda::Driver *pushedBy = nullptr;
  };

  const cuda::Driver &driver;
  int device = 0;
  cuda::Context context = nullptr;
  int computeCapability = 0;
  int multiprocessorCount = 0;
  int sharedLimit = 0;

  std::mutex mutex;
  std::deque<GpuKernel> kernels;
  std::vector<HostMemory> faultPages;
  std::unordered_map<const void *, Faults> faults;
  /// The streams that have a work counter, by numbers that are never reused.
  std::vector<unsigned long long> countingStreams;
  cuda::Address counters = 0;
  /// Memory from before a capture that was let go during it.
  std::vector<std::pair<cuda::Stream, cuda::Address>> unreleased;
};

/// Puts work on one stream, from the thread that made the queue.
class Gpu::Queue {
public:
  Queue(Gpu &gpu, void *stream)
      : gpu(gpu), stream(static_cast<cuda::Stream>(stream)), scope(gpu) {}

  /// Reports, once, a check that an earlier kernel on this stream has failed.
  Expected<> takeFault();

  /// A work counter for `launches`, or null if they need none. It is the
  /// stream's own if it can be, which saves clearing one. Otherwise `spare`
  /// must give the device memory for it.
  Expected<void *> counterFor(std::span<const GpuLaunch> launches,
                              const std::function<Expected<void *>()> &spare);

  Expected<> launch(const GpuLaunch &launch, void *counter);

  /// Sets `count` elements of `size` bytes each to the low bytes of `bits`.
  Expected<> fill(void *data, std::size_t count, int size, std::uint64_t bits);

  /// Memory that work on this stream may use until it is released there.
  Expected<std::shared_ptr<void>> allocate(std::size_t bytes);

  /// These three wait for the stream.
  Expected<> upload(void *to, const void *from, std::size_t bytes);
  Expected<> download(void *to, const void *from, std::size_t bytes);
  Expected<> wait();

private:
  bool isCapturing() const;
  Expected<void *> ownCounter();

  Gpu &gpu;
  cuda::Stream stream;
  ContextScope scope;
};

} // namespace attile

#endif // ATTILE_RUNTIME_GPU_H
