#include "api/Call.h"

#include "api/Memory.h"
#include "runtime/Format.h"
#include "runtime/Parameters.h"
#include "runtime/Try.h"

#include <algorithm>
#include <climits>

namespace attile {

Expected<> Call::layOut() {
  ATTILE_TRY(workspace.layOut(plan, evaluation, buffers));
  tensors.resize(buffers.size());
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    static_cast<TensorView &>(tensors[i]) = buffers[i];
    tensors[i].device = binding.device;
  }
  workspaceBytes = workspace.bytes(binding.device.isGpu());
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
                text::format("the memory for the result '{}' {}",
                             allocation.name, problem));
  };
  if (given.empty())
    return wrong("is missing");
  const Tensor &own = given.front();
  if (own.device != tensor.device)
    return wrong(tensor.device.isGpu()
                     ? text::format("must be on GPU {}", tensor.device.gpu)
                     : "must be on the CPU");
  if (auto objection = objectionTo(own, tensor, allocation))
    return wrong(*objection);
  if (own.readOnly)
    return wrong("is read-only");
  tensor = own;
  given = given.subspan(1);
  return {};
}

Expected<> Call::allocateResults(const CallOptions &options) {
  if (std::span<const Tensor> given = options.results; !given.empty()) {
    ATTILE_TRY(adopt(plan.result, given));
    if (!given.empty())
      return fail(ErrorKind::Value,
                  text::format("the kernel makes {} results, not {}",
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
  ATTILE_TRY(requireAligned(options.workspace));
  if (!options.workspace) {
    ATTILE_ASSIGN(
        ownWorkspace,
        allocate(Tensor(nullptr, DType::I8, {workspaceBytes}, binding.device),
                 options));
  }
  workspace.place(options.workspace ? options.workspace : ownWorkspace.data,
                  buffers);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    tensors[i].data = buffers[i].data;
  return {};
}

/// The launches that may have work.
std::vector<Call::Launch> Call::launches() const {
  std::vector<Launch> all;
  all.reserve(plan.launches.size());
  for (std::size_t i = 0; i < plan.launches.size(); ++i)
    if (evaluation.points(i) != 0)
      evaluation.operands(i, buffers, all.emplace_back(Launch{i}).operands);
  return all;
}

Expected<> Call::interpret(const CallOptions &options) {
  if (interpretWith)
    return fillBuffers(evaluation, buffers, nullptr).and_then(interpretWith);
  std::vector<Launch> all = launches();
  for (Launch &launch : all) {
    ATTILE_ASSIGN(launch.program, code.program(launch.index, options.arch,
                                               alignmentOf(launch.operands)));
  }
  ATTILE_TRY(fillBuffers(evaluation, buffers, nullptr));
  interpreter::RunOptions how{options.print, options.blocks, options.seed};
  for (const Launch &launch : all)
    ATTILE_TRY(interpreter::run(*launch.program, launch.operands, how));
  return {};
}

/// Runs on the other kind of device than the tensors are on.
Expected<> Call::runOnCopies(Gpu &gpu, Gpu::Queue &queue,
                             const CallOptions &options) {
  Mirror mirror(queue, options.stream,
                binding.device.isGpu() ? Device() : Device{0});
  for (std::size_t i = 0; i < binding.inputs.size(); ++i)
    if (auto *view = std::get_if<TensorView>(&binding.inputs[i]))
      mirror.add(*view, binding.origins[i].written);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    mirror.add(buffers[i], plan.allocations[i].isResult || keepsWorkspaces);
  ATTILE_TRY(mirror.fetch());
  ATTILE_TRY(binding.device.isGpu() ? interpret(options)
                                    : launch(gpu, queue, options));
  ATTILE_TRY(mirror.writeBack());
  return queue.takeFault();
}

Expected<> Call::launch(Gpu &gpu, Gpu::Queue &queue,
                        const CallOptions &options) {
  std::vector<GpuLaunch> all;
  all.reserve(plan.launches.size());
  for (std::size_t i = 0; i < plan.launches.size(); ++i) {
    std::int64_t points = evaluation.points(i).value_or(gpu.ampleBlocks());
    if (points == 0)
      continue;
    GpuLaunch &launch = all.emplace_back(nullptr, points);
    evaluation.operands(i, buffers, launch.operands);
    for (Alignment aligned = alignmentOf(launch.operands);;) {
      ATTILE_ASSIGN(launch.kernel, code.kernel(i, options.arch, aligned, gpu));
      std::optional<int> overrun =
          findOverrun(launch.kernel->image, launch.operands);
      if (!overrun)
        break;
      aligned.reset(*overrun);
    }
  }
  std::shared_ptr<void> ownCounter;
  return enqueue(queue, evaluation, buffers, all, [&]() -> Expected<void *> {
    if (!binding.device.isGpu()) {
      ATTILE_ASSIGN(ownCounter, queue.allocate(CounterBytes));
      return ownCounter.get();
    }
    if (!workspace.counter())
      ATTILE_TRY(allocateWorkspace(options));
    return workspace.counter();
  });
}

Expected<> Call::run(Gpu *gpu, bool interpreted, const CallOptions &options) {
  ATTILE_TRY(binding.requireData());
  std::optional<Gpu::Queue> queue;
  if (gpu)
    ATTILE_TRY(queue.emplace(*gpu, options.stream).takeFault());
  ATTILE_TRY(allocateResults(options));
  if (workspace.bytes(false) > 0)
    ATTILE_TRY(allocateWorkspace(options));
  if (!gpu) {
    std::ranges::for_each(buffers, preferHugePages);
    return interpret(options);
  }
  return interpreted == binding.device.isGpu()
             ? runOnCopies(*gpu, *queue, options)
             : launch(*gpu, *queue, options);
}

/// Of `aligned`, what the speed of `image` rests on: the tensors that the copy
/// engine reads, and those of narrow floats. The rest, such as a log-sum-exp,
/// tend to be aligned only at some lengths.
static Alignment essentialOf(Alignment aligned, const KernelImage &image,
                             std::span<const Operand> operands) {
  for (std::size_t i = 0; i < std::min(operands.size(), aligned.size()); ++i) {
    if (!aligned[i] ||
        std::ranges::contains(image.maps, i, &TensorMapSpec::operand))
      continue;
    DType dtype = std::get<TensorView>(operands[i]).dtype;
    aligned[i] = dtype >= DType::F8E4M3 && dtype < DType::F32;
  }
  return aligned;
}

Expected<Compiled> Call::compile(std::string_view arch, Stage last,
                                 Sources sources) const {
  Compiled compiled{code.text(), {}, &plan};
  std::vector<Operand> operands;
  for (std::size_t i = 0; i < plan.launches.size(); ++i) {
    evaluation.operands(i, buffers, operands);
    Alignment aligned = alignmentOf(operands);
    CompiledLaunch &launch = compiled.launches.emplace_back();
    ATTILE_ASSIGN(launch, code.compile(i, arch, aligned, last, sources));
    if (last != Stage::Library)
      continue;
    for (Alignment fewer :
         {essentialOf(aligned, *launch.image, operands), Alignment()})
      if (std::exchange(aligned, fewer) != fewer) {
        ATTILE_ASSIGN(launch.fallbacks.emplace_back(),
                      code.compile(i, arch, fewer, last, sources));
      }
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
