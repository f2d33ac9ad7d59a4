#include "runtime/Gpu.h"

#include "runtime/Format.h"
#include "runtime/Parameters.h"
#include "runtime/Try.h"

#include <ranges>

#include <algorithm>
#include <atomic>
#include <bit>
#include <climits>
#include <cstring>
#include <map>
#include <thread>

namespace attile {
namespace {

constexpr std::size_t RecordsPerPage = 256, MostCounters = 256;

/// While a graph is captured the driver refuses, on any thread, calls that it
/// cannot replay. Those that do not touch the captured stream need no replay.
class OutsideCapture {
public:
  explicit OutsideCapture(const cuda::Driver &driver) : driver(driver) {
    driver.exchangeCaptureMode(&mode);
  }
  OutsideCapture(const OutsideCapture &) = delete;
  OutsideCapture &operator=(const OutsideCapture &) = delete;
  ~OutsideCapture() { driver.exchangeCaptureMode(&mode); }

private:
  const cuda::Driver &driver;
  int mode = cuda::CaptureModeRelaxed;
};

struct OpenGpus {
  std::mutex mutex;
  std::map<int, std::unique_ptr<Gpu>> byIndex;
};

} // namespace

static OpenGpus &openGpus() {
  // Never destroyed: at exit, the driver may have gone first.
  static auto *gpus = new OpenGpus;
  return *gpus;
}

static cuda::Address addressOf(const void *pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

static bool isPerThread(cuda::Stream stream) {
  return addressOf(stream) == cuda::StreamPerThread;
}

static bool isReady(FaultRecord &record) {
  return std::atomic_ref(record.ready).load(std::memory_order_acquire) != 0;
}

static Failure failureAt(const FaultSite &site, const FaultRecord &record) {
  std::vector<std::string> values;
  for (auto [type, value] : std::views::zip(site.values, record.values))
    values.push_back(type == 'b'   ? (value ? "True" : "False")
                     : type == 'f' ? text::number(static_cast<float>(
                                         std::bit_cast<double>(value)))
                                   : std::to_string(value));
  return {site.kind, text::fill(site.format, values), site.where};
}

Gpu::ContextScope::ContextScope(const Gpu &gpu) {
  // If this fails, so does the next call, which reports it.
  cuda::Context current = nullptr;
  gpu.driver.currentContext(&current);
  if (current != gpu.context && gpu.driver.pushContext(gpu.context) == 0)
    pushedBy = &gpu.driver;
}

Gpu::ContextScope::~ContextScope() {
  cuda::Context popped = nullptr;
  if (pushedBy)
    pushedBy->popContext(&popped);
}

Expected<Gpu *> Gpu::get(int index) {
  const Expected<cuda::Driver> &driver = cuda::Driver::get();
  if (!driver)
    return std::unexpected(driver.error());
  OpenGpus &gpus = openGpus();
  std::lock_guard lock(gpus.mutex);
  auto found = gpus.byIndex.find(index);
  if (found == gpus.byIndex.end()) {
    std::unique_ptr<Gpu> gpu(new Gpu(*driver));
    ATTILE_TRY(gpu->open(index));
    found = gpus.byIndex.emplace(index, std::move(gpu)).first;
  }
  return found->second.get();
}

Expected<> Gpu::open(int index) {
  std::string action = text::format("open GPU {}", index);
  auto check = [&](cuda::Status status) {
    return driver.check(status, action.c_str());
  };
  int major = 0, minor = 0;
  ATTILE_TRY(check(driver.getDevice(&device, index)));
  for (auto [value, attribute] :
       {std::pair(&major, cuda::AttributeCapabilityMajor),
        std::pair(&minor, cuda::AttributeCapabilityMinor),
        std::pair(&sharedLimit, cuda::AttributeSharedBytes),
        std::pair(&multiprocessorCount, cuda::AttributeMultiprocessors)})
    ATTILE_TRY(check(driver.getAttribute(value, attribute, device)));
  computeCapability = 10 * major + minor;
  return check(driver.retainContext(&context, device));
}

Gpu::~Gpu() {
  if (context)
    driver.releaseContext(device);
}

Expected<const GpuKernel *> Gpu::load(KernelImage image) {
  // The driver gets PTX, and keeps the machine code in a cache of its own. Its
  // linker would hand that code back, but code that is assembled for linking
  // ignores `setmaxnreg`.
  ContextScope scope(*this);
  OutsideCapture outside(driver);
  std::string log(4096, '\0');
  std::array options{cuda::JitErrorLog, cuda::JitErrorLogBytes,
                     cuda::JitLineInfo};
  std::array values{static_cast<void *>(log.data()),
                    reinterpret_cast<void *>(log.size() - 1),
                    reinterpret_cast<void *>(1)};
  cuda::Module module = nullptr;
  Expected<> loaded =
      driver.check(driver.loadModule(&module, image.ptx.c_str(), options.size(),
                                     options.data(), values.data()),
                   "assemble the kernel");
  if (!loaded)
    return fail(ErrorKind::Device,
                text::format("{}{}{}", loaded.error().message,
                             log[0] ? "\n" : "", log.c_str()));

  // Blocks that start early would otherwise crowd the first processors to come
  // free.
  if (image.persistent)
    image.sharedBytes = std::max(image.sharedBytes, sharedLimit / 2 + 1);
  GpuKernel kernel{std::move(image), {module, driver.unloadModule}};
  ATTILE_TRY(driver.check(
      driver.getFunction(&kernel.function, module, kernel.image.name.c_str()),
      "find the kernel in its module"));
  ATTILE_TRY(driver.check(
      driver.setFunctionAttribute(kernel.function,
                                  cuda::FunctionMaxDynamicSharedBytes,
                                  kernel.image.sharedBytes),
      "reserve the kernel's shared memory"));
  std::lock_guard lock(mutex);
  kernel.number = kernels.size();
  return &kernels.emplace_back(std::move(kernel));
}

Expected<Gpu::Faults> Gpu::faultsOf(cuda::Stream stream) {
  static thread_local const char thisThread = 0;
  const void *key =
      isPerThread(stream) ? static_cast<const void *>(&thisThread) : stream;
  std::lock_guard lock(mutex);
  if (auto found = faults.find(key); found != faults.end())
    return found->second;

  OutsideCapture outside(driver);
  constexpr std::size_t PageBytes = RecordsPerPage * sizeof(FaultRecord);
  if (faults.size() == faultPages.size() * RecordsPerPage) {
    void *page = nullptr;
    ATTILE_TRY(driver.check(
        driver.allocateHost(&page, PageBytes,
                            cuda::HostAllocPortable | cuda::HostAllocMapped),
        "allocate mapped host memory"));
    std::memset(page, 0, PageBytes);
    faultPages.emplace_back(page, driver.releaseHost);
  }
  void *page = faultPages.back().get();
  cuda::Address address = 0;
  ATTILE_TRY(
      driver.check(driver.hostAddress(&address, page, 0), "map host memory"));
  std::size_t slot = faults.size() % RecordsPerPage;
  return faults[key] = {static_cast<FaultRecord *>(page) + slot,
                        address + slot * sizeof(FaultRecord)};
}

Expected<> Gpu::takeFault(FaultRecord &record) {
  std::lock_guard lock(mutex);
  if (!isReady(record))
    return {};
  Failure failure{ErrorKind::Device, "a kernel overwrote its fault record"};
  if (record.kernel < kernels.size() &&
      record.site < kernels[record.kernel].image.sites.size())
    failure =
        failureAt(kernels[record.kernel].image.sites[record.site], record);
  std::atomic_ref(record.ready).store(0);
  std::atomic_ref(record.claimed).store(0);
  return std::unexpected(std::move(failure));
}

Expected<> Gpu::synchronize() {
  ContextScope scope(*this);
  ATTILE_TRY(driver.check(driver.waitForContext(), "wait for the GPU"));
  std::vector<FaultRecord *> records;
  {
    std::lock_guard lock(mutex);
    for (const auto &[stream, entry] : faults)
      records.push_back(entry.record);
  }
  for (FaultRecord *record : records)
    ATTILE_TRY(takeFault(*record));
  return {};
}

Expected<> Gpu::synchronizeAll() {
  std::vector<Gpu *> all;
  {
    OpenGpus &gpus = openGpus();
    std::lock_guard lock(gpus.mutex);
    for (const auto &[index, gpu] : gpus.byIndex)
      all.push_back(gpu.get());
  }
  for (Gpu *gpu : all)
    ATTILE_TRY(gpu->synchronize());
  return {};
}

bool Gpu::Queue::isCapturing() const {
  int capturing = 0;
  return gpu.driver.isCapturing(stream, &capturing) != 0 || capturing;
}

Expected<> Gpu::Queue::takeFault() {
  ATTILE_ASSIGN(Faults faults, gpu.faultsOf(stream));
  if (!isReady(*faults.record)) [[likely]]
    return {};
  // Threads that are still running would fill the record again.
  OutsideCapture outside(gpu.driver);
  if (!isCapturing())
    ATTILE_TRY(wait());
  return gpu.takeFault(*faults.record);
}

/// Null if there is none. A graph has none, since it may run on any stream.
Expected<void *> Gpu::Queue::ownCounter() {
  unsigned long long number = 0;
  if (isCapturing() || gpu.driver.streamNumber(stream, &number) != 0)
    return nullptr;
  std::lock_guard lock(gpu.mutex);
  std::size_t slot = std::ranges::find(gpu.countingStreams, number) -
                     gpu.countingStreams.begin();
  if (slot == MostCounters)
    return nullptr;
  if (!gpu.counters) {
    OutsideCapture outside(gpu.driver);
    if (gpu.driver.allocateForGood(&gpu.counters,
                                   MostCounters * CounterBytes) != 0)
      return nullptr;
  }
  auto *counter = reinterpret_cast<void *>(gpu.counters + slot * CounterBytes);
  if (slot == gpu.countingStreams.size()) {
    ATTILE_TRY(fill(counter, 1, CounterBytes, 0));
    gpu.countingStreams.push_back(number);
  }
  return counter;
}

Expected<void *>
Gpu::Queue::counterFor(std::span<const GpuLaunch> launches,
                       const std::function<Expected<void *>()> &spare) {
  if (std::ranges::none_of(launches, [&](const GpuLaunch &launch) {
        return launch.kernel->image.drawsWork &&
               launch.points > gpu.multiprocessorCount;
      }))
    return nullptr;
  ATTILE_ASSIGN(void *counter, ownCounter());
  if (!counter) {
    ATTILE_ASSIGN(counter, spare());
    ATTILE_TRY(fill(counter, 1, CounterBytes, 0));
  }
  return counter;
}

Expected<> Gpu::Queue::launch(const GpuLaunch &launch, void *counter) {
  const GpuKernel &kernel = *launch.kernel;
  const KernelImage &image = kernel.image;
  ATTILE_ASSIGN(Faults faults, gpu.faultsOf(stream));
  ATTILE_ASSIGN(
      void *parameter,
      packParameter(gpu.driver, image, launch.operands,
                    {addressOf(counter), faults.address, kernel.number}));

  std::int64_t most = image.persistent ? gpu.multiprocessorCount : INT_MAX;
  auto blocks =
      static_cast<unsigned>(std::clamp<std::int64_t>(launch.points, 1, most));

  static constexpr cuda::LaunchAttribute StartsEarly{cuda::LaunchStartsEarly,
                                                     {1}};
  cuda::LaunchConfig config{{blocks, 1, 1},
                            {static_cast<unsigned>(image.threads), 1, 1},
                            static_cast<unsigned>(image.sharedBytes),
                            stream,
                            &StartsEarly,
                            image.startsEarly};
  return gpu.driver.check(
      gpu.driver.launch(&config, kernel.function, &parameter, nullptr),
      "launch the kernel");
}

Expected<> Gpu::Queue::fill(void *data, std::size_t count, int size,
                            std::uint64_t bits) {
  if (count == 0)
    return {};
  const cuda::Driver &driver = gpu.driver;
  auto check = [&](cuda::Status status) {
    return driver.check(status, "fill a tensor");
  };
  cuda::Address at = addressOf(data);
  auto low = static_cast<unsigned>(bits);
  auto high = static_cast<unsigned>(bits >> 32);
  if (size == 1)
    return check(driver.fill8(at, low, count, stream));
  if (size == 2)
    return check(driver.fill16(at, low, count, stream));
  if (size == 4 || low == high)
    return check(driver.fill32(at, low, count * size / 4, stream));
  // The driver has no 64-bit fill, so each half is a column of a matrix.
  ATTILE_TRY(check(driver.fillRows32(at, 8, low, 1, count, stream)));
  return check(driver.fillRows32(at + 4, 8, high, 1, count, stream));
}

Expected<std::shared_ptr<void>> Gpu::Queue::allocate(std::size_t bytes) {
  OutsideCapture outside(gpu.driver);
  bool isInGraph = isCapturing();
  if (!isInGraph) {
    std::lock_guard lock(gpu.mutex);
    std::erase_if(gpu.unreleased, [&](const auto &old) {
      return old.first == stream && gpu.driver.release(old.second, stream) == 0;
    });
  }
  cuda::Address address = 0;
  if (cuda::Status status = gpu.driver.allocate(
          &address, std::max<std::size_t>(bytes, 1), stream))
    ATTILE_TRY(gpu.driver.check(
        status,
        text::format("allocate {} bytes of GPU memory", bytes).c_str()));
  auto release = [&gpu = gpu, stream = stream, isInGraph,
                  maker = std::this_thread::get_id()](void *data) {
    Queue queue(gpu, stream);
    OutsideCapture outside(gpu.driver);
    // A graph can free only its own memory.
    if (!isInGraph && queue.isCapturing()) {
      std::lock_guard lock(gpu.mutex);
      gpu.unreleased.emplace_back(stream, addressOf(data));
      return;
    }
    if (isPerThread(stream) && maker != std::this_thread::get_id())
      gpu.driver.waitForContext();
    gpu.driver.release(addressOf(data), stream);
  };
  return std::shared_ptr<void>(reinterpret_cast<void *>(address), release);
}

Expected<> Gpu::Queue::upload(void *to, const void *from, std::size_t bytes) {
  if (bytes != 0)
    ATTILE_TRY(
        gpu.driver.check(gpu.driver.upload(addressOf(to), from, bytes, stream),
                         "copy to the GPU"));
  return wait();
}

Expected<> Gpu::Queue::download(void *to, const void *from, std::size_t bytes) {
  if (bytes != 0)
    ATTILE_TRY(gpu.driver.check(
        gpu.driver.download(to, addressOf(from), bytes, stream),
        "copy from the GPU"));
  return wait();
}

Expected<> Gpu::Queue::wait() {
  return gpu.driver.check(gpu.driver.waitForStream(stream), "wait for the GPU");
}

} // namespace attile
