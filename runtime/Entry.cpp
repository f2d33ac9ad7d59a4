// Runs a Package on the struct that its user has filled in.

#include "runtime/Entry.h"

#include "runtime/Buffers.h"
#include "runtime/Format.h"
#include "runtime/Package.h"
#include "runtime/Parameters.h"
#include "runtime/Try.h"

#include <algorithm>
#include <cstring>
#include <map>

namespace attile {
namespace {

using Kind = Package::Field::Kind;
using Variant = Package::Variant;

/// A package, and what the driver has loaded of it. It lasts as long as the
/// process, as those kernels do.
struct Library {
  Package package;
  /// Of each field in the struct.
  std::vector<std::size_t> offsets;
  std::mutex mutex;
  std::map<std::pair<const Gpu *, const KernelImage *>, const GpuKernel *>
      loaded;
};

/// One call, of the first variant that fits it.
class Call {
public:
  Call(Library &library, const void *fields, Gpu &gpu)
      : library(library), package(library.package),
        fields(static_cast<const std::byte *>(fields)), gpu(gpu) {}

  /// With `launching`, the tensors must have data.
  Expected<> choose(bool launching);
  void describe(void *filled, std::size_t *workspaceBytes) const;
  Expected<> launch(void *memory, void *stream);

private:
  template <typename T>
  T read(std::uint32_t field) const {
    T value;
    std::memcpy(&value, fields + library.offsets[field], sizeof(T));
    return value;
  }
  Expected<TensorView> viewOf(std::uint32_t field, bool needsData) const;
  bool meets(const Package::Demand &demand) const;
  Expected<bool> fits(bool launching);
  Expected<> adoptResults();
  Expected<const GpuKernel *> load(std::span<const Package::Code> codes,
                                   std::span<const Operand> operands);

  Library &library;
  const Package &package;
  const std::byte *fields;
  Gpu &gpu;

  const Variant *variant = nullptr;
  std::vector<Operand> inputs;
  std::optional<Evaluation> evaluation;
  std::vector<TensorView> buffers;
  Workspace workspace;
};

} // namespace

static std::int32_t codeOf(DType dtype) {
  return ATTILE_BOOL + static_cast<int>(dtype);
}

Expected<TensorView> Call::viewOf(std::uint32_t field, bool needsData) const {
  auto tensor = read<attile_tensor>(field);
  auto wrong = [&](std::string_view problem) {
    return fail(ErrorKind::Value,
                text::format("'{}' {}", package.fields[field].name, problem));
  };
  if (tensor.dtype < ATTILE_BOOL || tensor.dtype > ATTILE_F32 ||
      tensor.rank < 0 || tensor.rank > MaxRank)
    return wrong("has no valid type and rank");
  TensorView view{tensor.data, static_cast<DType>(tensor.dtype - ATTILE_BOOL),
                  tensor.rank};
  std::copy_n(tensor.shape, view.rank, view.shape.begin());
  std::copy_n(tensor.strides, view.rank, view.strides.begin());
  if (auto objection = objectionTo(view))
    return wrong(*objection);
  if (needsData && !view.data &&
      !std::count(tensor.shape, tensor.shape + view.rank, 0))
    return wrong("has no data");
  return view;
}

bool Call::meets(const Package::Demand &demand) const {
  Kind kind = package.fields[demand.field].kind;
  if (kind == Kind::Int)
    return static_cast<double>(read<std::int64_t>(demand.field)) ==
           demand.value;
  if (kind == Kind::Float)
    return read<double>(demand.field) == demand.value;
  auto tensor = read<attile_tensor>(demand.field);
  return demand.dtype ? tensor.dtype == codeOf(*demand.dtype) &&
                            tensor.rank == demand.rank
                      : tensor.dtype == ATTILE_NONE;
}

Expected<> Call::adoptResults() {
  for (auto [index, field] : variant->fieldOfAllocation) {
    ATTILE_ASSIGN(TensorView given, viewOf(field, true));
    if (auto objection = objectionTo(given, buffers[index],
                                     variant->plan.allocations[index]))
      return fail(ErrorKind::Value,
                  text::format("the result '{}' {}", package.fields[field].name,
                               *objection));
    buffers[index] = given;
  }
  return {};
}

Expected<bool> Call::fits(bool launching) {
  if (!std::ranges::all_of(variant->demands,
                           [&](const auto &demand) { return meets(demand); }))
    return false;
  inputs.clear();
  for (const auto &[field, integer, real] : variant->inputs) {
    if (!field) {
      inputs.push_back(integer ? Operand(*integer) : Operand(real));
    } else if (Kind kind = package.fields[*field].kind; kind == Kind::Int) {
      inputs.emplace_back(read<std::int64_t>(*field));
    } else if (kind == Kind::Float) {
      inputs.emplace_back(read<double>(*field));
    } else {
      ATTILE_ASSIGN(inputs.emplace_back(), viewOf(*field, launching));
    }
  }
  return evaluation
      .emplace(variant->plan, inputs, Processors{gpu.multiprocessors(), true})
      .applies();
}

Expected<> Call::choose(bool launching) {
  for (const Variant &candidate : package.variants) {
    variant = &candidate;
    ATTILE_ASSIGN(bool found, fits(launching));
    if (found)
      return workspace.layOut(variant->plan, *evaluation, buffers);
  }
  std::string message =
      text::format("no variant of {} serves these types, constants and sizes. "
                   "It was compiled with:",
                   package.name);
  for (const Variant &candidate : package.variants)
    message += "\n  " + candidate.description;
  return fail(ErrorKind::Value, message);
}

void Call::describe(void *filled, std::size_t *workspaceBytes) const {
  auto resultAt = [&](std::size_t field) -> attile_tensor & {
    return *reinterpret_cast<attile_tensor *>(static_cast<std::byte *>(filled) +
                                              library.offsets[field]);
  };
  for (std::size_t i = 0; i < package.fields.size(); ++i)
    if (package.fields[i].kind == Kind::Result)
      resultAt(i) = {resultAt(i).data};
  for (auto [index, field] : variant->fieldOfAllocation) {
    const TensorView &view = buffers[index];
    resultAt(field) = attile_row_major(
        resultAt(field).data, static_cast<attile_dtype>(codeOf(view.dtype)),
        view.rank, view.shape.data());
  }
  *workspaceBytes = workspace.bytes(true);
}

Expected<const GpuKernel *> Call::load(std::span<const Package::Code> codes,
                                       std::span<const Operand> operands) {
  auto isMet = [&](std::uint32_t operand) {
    return isAligned(std::get<TensorView>(operands[operand]));
  };
  const KernelImage *best = nullptr;
  int latest = 0;
  for (const Package::Code &code : codes)
    if (code.runsOn(gpu.capability(), gpu.sharedBytes()) &&
        code.capability() > latest &&
        std::ranges::all_of(code.aligned, isMet) &&
        !findOverrun(code.image, operands))
      std::tie(best, latest) = std::pair(&code.image, code.capability());
  if (!best)
    return fail(ErrorKind::Device,
                text::format("{} was compiled for {}, but this GPU is sm_{}",
                             package.name, text::join(package.archs, " and "),
                             gpu.capability()));
  std::lock_guard lock(library.mutex);
  const GpuKernel *&kernel = library.loaded[{&gpu, best}];
  if (!kernel) {
    ATTILE_ASSIGN(kernel, gpu.load(*best));
  }
  return kernel;
}

Expected<> Call::launch(void *memory, void *stream) {
  if (!memory)
    return fail(ErrorKind::Value, "the workspace is null");
  ATTILE_TRY(requireAligned(memory));
  workspace.place(memory, buffers);
  ATTILE_TRY(adoptResults());
  Gpu::Queue queue(gpu, stream);
  ATTILE_TRY(queue.takeFault());

  // Nothing is written unless every launch loads.
  std::vector<GpuLaunch> launches;
  for (std::size_t i = 0; i < variant->launches.size(); ++i)
    if (std::int64_t points =
            evaluation->points(i).value_or(gpu.ampleBlocks())) {
      GpuLaunch &launch = launches.emplace_back(nullptr, points);
      evaluation->operands(i, buffers, launch.operands);
      ATTILE_ASSIGN(launch.kernel, load(variant->launches[i], launch.operands));
    }
  return enqueue(queue, *evaluation, buffers, launches,
                 [&] { return workspace.counter(); });
}

static Expected<Library *> open(attile_library &stored) {
  static std::mutex mutex;
  std::lock_guard lock(mutex);
  if (!stored.state) {
    auto library = std::make_unique<Library>();
    ATTILE_ASSIGN(library->package,
                  Package::decode({reinterpret_cast<const char *>(stored.bytes),
                                   stored.size}));
    std::size_t offset = 0;
    for (const Package::Field &field : library->package.fields) {
      library->offsets.push_back(offset);
      offset += field.kind <= Kind::Result ? sizeof(attile_tensor) : 8;
    }
    stored.state = library.release();
  }
  return static_cast<Library *>(stored.state);
}

/// Runs `action`, and lets no failure or exception out but as a message.
template <typename Action>
static const char *report(Action action) {
  thread_local std::string message;
  try {
    Expected<> done = action();
    if (done)
      return nullptr;
    const Failure &failure = done.error();
    message = failure.message;
    for (const auto &[file, line, column] : failure.where)
      message += text::format("\n  at {}:{}:{}", file, line, column);
  } catch (const std::exception &error) {
    message = error.what();
  }
  return message.c_str();
}

/// Chooses a variant, and hands the call to `action`.
template <typename Action>
static const char *withCall(attile_library *stored, const void *fields,
                            int device, bool launching, Action action) {
  return report([&]() -> Expected<> {
    ATTILE_ASSIGN(Library * library, open(*stored));
    ATTILE_ASSIGN(Gpu * gpu, Gpu::get(device));
    Call call(*library, fields, *gpu);
    ATTILE_TRY(call.choose(launching));
    return action(call);
  });
}

} // namespace attile

using namespace attile;

// NOLINTBEGIN(readability-identifier-naming)
attile_tensor attile_row_major(void *data, attile_dtype dtype, int rank,
                               const int64_t *shape) {
  attile_tensor tensor{data, dtype, rank};
  std::uint64_t stride = 1;
  // A call refuses a rank that is too high.
  for (int axis = std::min(rank, MaxRank) - 1; axis >= 0; --axis) {
    tensor.shape[axis] = shape[axis];
    tensor.strides[axis] = static_cast<std::int64_t>(stride);
    stride *= std::max<std::int64_t>(shape[axis], 1);
  }
  return tensor;
}

const char *attile_synchronize() { return report(Gpu::synchronizeAll); }

const char *attile_prepare(attile_library *library, void *call, int gpu,
                           size_t *workspace_bytes) {
  return withCall(library, call, gpu, false, [&](Call &chosen) -> Expected<> {
    chosen.describe(call, workspace_bytes);
    return {};
  });
}

const char *attile_launch(attile_library *library, const void *call, int gpu,
                          void *workspace, void *stream) {
  return withCall(library, call, gpu, true, [&](Call &chosen) {
    return chosen.launch(workspace, stream);
  });
}
// NOLINTEND(readability-identifier-naming)
