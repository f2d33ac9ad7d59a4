#include "api/Call.h"

#include "api/Memory.h"
#include "runtime/Try.h"

#include <fmt/format.h>

#include <algorithm>
#include <climits>

namespace attile {

static std::string describe(const Tensor &tensor) {
  return fmt::format("{}[{}] on {}", nameOf(tensor.dtype),
                     fmt::join(tensor.extents(), ", "),
                     tensor.device.isGpu() ? "a GPU" : "the CPU");
}

Expected<> Call::layOut() {
  if (std::optional<Failure> failure = evaluation.failure())
    return tl::unexpected(std::move(*failure));
  std::size_t count = plan.allocations.size();
  tensors.resize(count);
  buffers.resize(count);
  offsets.resize(count);
  for (std::size_t i = 0; i < count; ++i) {
    buffers[i] = evaluation.allocation(i);
    static_cast<TensorView &>(tensors[i]) = buffers[i];
    tensors[i].device = binding.device;
    ATTILE_ASSIGN(std::int64_t bytes, bytesOf(buffers[i]));
    if (plan.allocations[i].isResult)
      continue;
    offsets[i] = counterOffset;
    counterOffset +=
        (bytes + MemoryAlignment - 1) / MemoryAlignment * MemoryAlignment;
  }
  workspaceBytes = counterOffset + (binding.device.isGpu() ? 4 : 0);
  return {};
}

Expected<Tensor> Call::allocate(const Tensor &layout,
                                const CallOptions &options) const {
  if (options.allocate)
    return options.allocate(layout);
  return attile::allocate(layout, options.stream);
}

/// Takes the memory of the allocations in `value` from the front of `given`.
Expected<> Call::adopt(const Plan::Value &value,
                       std::span<const Tensor> &given) {
  for (const Plan::Value &item : value.items)
    ATTILE_TRY(adopt(item, given));
  if (value.kind != Plan::Value::Kind::Allocation)
    return {};

  const Plan::Allocation &allocation = plan.allocations[value.index];
  Tensor &tensor = tensors[value.index];
  auto wrong = [&](std::string_view problem) {
    return fail(ErrorKind::Value,
                fmt::format("the memory for the result '{}' {}",
                            allocation.name, problem));
  };
  if (given.empty())
    return wrong("is missing");
  const Tensor &own = given.front();
  if (own.dtype != tensor.dtype || own.device != tensor.device ||
      !std::ranges::equal(own.extents(), tensor.extents()))
    return wrong(
        fmt::format("must be {}, not {}", describe(tensor), describe(own)));
  if (own.readOnly)
    return wrong("is read-only");
  if (allocation.fill && !isRowMajor(own))
    return wrong("must be row-major, because the kernel fills it");
  tensor = own;
  given = given.subspan(1);
  return {};
}

Expected<> Call::allocateResults(const CallOptions &options) {
  if (std::span<const Tensor> given = options.results; !given.empty()) {
    ATTILE_TRY(adopt(plan.result, given));
    if (!given.empty())
      return fail(ErrorKind::Value,
                  fmt::format("the kernel makes {} results, not {}",
                              options.results.size() - given.size(),
                              options.results.size()));
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!plan.allocations[i].isResult)
      continue;
    if (options.results.empty()) {
      ATTILE_ASSIGN(tensors[i], allocate(tensors[i], options));
    }
    buffers[i] = tensors[i];
  }
  return {};
}

Expected<> Call::allocateWorkspace(const CallOptions &options) {
  workspace.data = options.workspace;
  if (!workspace.data) {
    ATTILE_ASSIGN(workspace, allocate(Tensor(nullptr, DType::I8,
                                             {workspaceBytes}, binding.device),
                                      options));
  } else if (reinterpret_cast<std::uintptr_t>(workspace.data) %
             MemoryAlignment) {
    return fail(ErrorKind::Value,
                fmt::format("the workspace must be aligned to {} bytes",
                            MemoryAlignment));
  }
  for (std::size_t i = 0; i < buffers.size(); ++i)
    if (!plan.allocations[i].isResult)
      buffers[i].data = static_cast<std::byte *>(workspace.data) + offsets[i];
  return {};
}

Expected<> Call::fillBuffers(Gpu::Queue *queue) const {
  for (std::size_t i = 0; i < buffers.size(); ++i)
    if (std::optional<Operand> value = evaluation.fill(i))
      ATTILE_TRY(fill(buffers[i], *value, queue));
  return {};
}

/// The launches that have work. A grid that only the device can count has -1
/// points.
std::vector<Call::Launch> Call::launches() const {
  std::vector<Launch> all;
  all.reserve(plan.launches.size());
  for (std::size_t i = 0; i < plan.launches.size(); ++i)
    if (std::int64_t points = evaluation.points(i).value_or(-1))
      evaluation.operands(i, buffers,
                          all.emplace_back(Launch{i, points}).operands);
  return all;
}

Expected<> Call::interpret(const CallOptions &options) {
  if (interpretWith)
    return fillBuffers(nullptr).and_then(interpretWith);
  std::vector<Launch> all = launches();
  for (Launch &launch : all) {
    ATTILE_ASSIGN(launch.program, code.program(launch.index, options.arch,
                                               alignmentOf(launch.operands)));
  }
  ATTILE_TRY(fillBuffers(nullptr));
  interpreter::RunOptions how{options.print, options.blocks, options.seed};
  for (const Launch &launch : all)
    ATTILE_TRY(interpreter::run(*launch.program, launch.operands, how));
  return {};
}

/// Runs on the other kind of device than the tensors are on.
Expected<> Call::runOnCopies(Gpu &gpu, Gpu::Queue &queue,
                             const CallOptions &options) {
  Mirror mirror(queue, binding.device.isGpu() ? Device() : Device{0});
  for (std::size_t i = 0; i < binding.inputs.size(); ++i)
    if (auto *view = std::get_if<TensorView>(&binding.inputs[i]))
      mirror.add(*view, binding.origins[i].written);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    mirror.add(buffers[i], plan.allocations[i].isResult);
  ATTILE_TRY(mirror.fetch());
  ATTILE_TRY(binding.device.isGpu() ? interpret(options)
                                    : launch(gpu, queue, options));
  ATTILE_TRY(mirror.writeBack());
  return queue.takeFault();
}

Expected<> Call::launch(Gpu &gpu, Gpu::Queue &queue,
                        const CallOptions &options) {
  // Enough to fill the GPU with blocks of any size.
  constexpr int BlocksPerMultiprocessor = 8;
  std::vector<Launch> all = launches();
  bool drawsWork = false;
  for (Launch &launch : all) {
    ATTILE_ASSIGN(launch.kernel,
                  code.kernel(launch.index, options.arch,
                              alignmentOf(launch.operands), gpu));
    drawsWork |= launch.kernel->image.drawsWork;
    if (launch.points < 0)
      launch.points = BlocksPerMultiprocessor * gpu.multiprocessors();
  }
  // Launches on one stream run in turn, so they share one counter.
  void *counter = nullptr;
  std::shared_ptr<void> ownCounter;
  if (drawsWork && !binding.device.isGpu()) {
    ATTILE_ASSIGN(ownCounter, queue.allocate(4));
    counter = ownCounter.get();
  } else if (drawsWork) {
    if (!workspace.data)
      ATTILE_TRY(allocateWorkspace(options));
    counter = static_cast<std::byte *>(workspace.data) + counterOffset;
  }
  ATTILE_TRY(fillBuffers(&queue));
  for (const Launch &launch : all)
    ATTILE_TRY(
        queue.launch(*launch.kernel, launch.operands, launch.points, counter));
  return {};
}

Expected<> Call::run(Gpu *gpu, bool interpreted, const CallOptions &options) {
  ATTILE_TRY(binding.requireData());
  std::optional<Gpu::Queue> queue;
  if (gpu)
    ATTILE_TRY(queue.emplace(*gpu, options.stream).takeFault());
  ATTILE_TRY(allocateResults(options));
  if (counterOffset > 0)
    ATTILE_TRY(allocateWorkspace(options));
  if (!gpu) {
    std::ranges::for_each(buffers, preferHugePages);
    return interpret(options);
  }
  return interpreted == binding.device.isGpu()
             ? runOnCopies(*gpu, *queue, options)
             : launch(*gpu, *queue, options);
}

Expected<Compiled> Call::compile(std::string_view arch, Stage last,
                                 Sources sources) const {
  Compiled compiled{code.text()};
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < plan.launches.size(); ++i) {
    evaluation.operands(i, buffers, operands);
    ATTILE_ASSIGN(compiled.launches.emplace_back(),
                  code.compile(i, arch, alignmentOf(operands), last, sources));
  }
  return compiled;
}

Value Call::collect(const Plan::Value &value, Results &results) const {
  switch (value.kind) {
  case Plan::Value::Kind::None:
    break;
  case Plan::Value::Kind::Scalar: {
    Operand scalar = evaluation.scalar(value.scalar);
    if (value.scalar.type == Plan::Scalar::Type::Float)
      return std::get<double>(scalar);
    if (value.scalar.type == Plan::Scalar::Type::Bool)
      return std::get<std::int64_t>(scalar) != 0;
    return std::get<std::int64_t>(scalar);
  }
  case Plan::Value::Kind::Input:
    return results.tensors
        .emplace_back(value.name, *binding.origins[value.index].tensor)
        .second;
  case Plan::Value::Kind::Allocation:
    return results.tensors.emplace_back(value.name, tensors[value.index])
        .second;
  case Plan::Value::Kind::Tuple: {
    Tuple items;
    items.reserve(value.items.size());
    for (const Plan::Value &item : value.items)
      items.push_back(collect(item, results));
    return items;
  }
  }
  return {};
}

Results Call::results() const {
  Results results{.workspaceBytes = workspaceBytes};
  results.tensors.reserve(tensors.size());
  results.value = collect(plan.result, results);
  return results;
}

Results Call::shapes() const {
  Results shapes = results();
  shapes.plan = &plan;
  shapes.registers = evaluation.values();
  return shapes;
}

} // namespace attile
