// While JAX traces, each call is registered under a text that describes it. The
// custom call carries that text, and these attributes:
//
//   results  how many of its results the kernel makes. The others are its InOut
//            arguments, which XLA aliases.
//   mapped   how many leading axes `vmap` has added to every buffer. The kernel
//            runs once for each index; an argument's extent there may be 1.

#include "python/Xla.h"

#include "python/Converter.h"

#include <nanobind/stl/string.h>
#include <xla/ffi/api/ffi.h>

#include <map>
#include <mutex>

namespace ffi = xla::ffi;

namespace attile::python {
namespace {

struct Registered {
  Kernel kernel;
  /// Its tensors only hold places, and its names are the kernel's own.
  Arguments arguments;
};

class Registry {
public:
  void add(std::string text, Registered call) {
    std::lock_guard lock(mutex);
    calls.emplace(std::move(text), std::move(call));
  }

  const Registered &at(std::string_view text) {
    std::lock_guard lock(mutex);
    auto found = calls.find(text);
    if (found == calls.end())
      throw Error(ErrorKind::Value,
                  "this process has not traced the call " + std::string(text));
    return found->second;
  }

private:
  std::mutex mutex;
  std::map<std::string, Registered, std::less<>> calls;
};

struct Buffers {
  ffi::RemainingArgs arguments;
  ffi::RemainingRets results;
};

} // namespace

static Registry &registry() {
  // Never destroyed, because XLA's threads may outlive the static objects.
  static auto *shared = new Registry;
  return *shared;
}

static DType dtypeOf(ffi::DataType type) {
  // In the order of DType. Tracing has refused every other type.
  constexpr std::array Types{ffi::PRED, ffi::S8,       ffi::S32,
                             ffi::S64,  ffi::F8E4M3FN, ffi::F8E5M2,
                             ffi::F16,  ffi::BF16,     ffi::F32};
  return static_cast<DType>(std::ranges::find(Types, type) - Types.begin());
}

/// The part of `buffer` at `index` along the mapped axes, which have `extents`.
static Tensor partOf(ffi::AnyBuffer buffer, ffi::Span<const int64_t> extents,
                     std::int64_t index, Device device) {
  ffi::Span<const int64_t> shape = buffer.dimensions();
  Tensor part(buffer.untyped_data(), dtypeOf(buffer.element_type()),
              {shape.begin() + extents.size(), shape.end()}, device);
  std::int64_t stride = part.elements() * sizeOf(part.dtype);
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    part.data = static_cast<std::byte *>(part.data) +
                index % extents[axis] % shape[axis] * stride;
    index /= extents[axis];
    stride *= shape[axis];
  }
  return part;
}

static ffi::Error execute(std::string_view text, std::int64_t results,
                          std::int64_t mapped, Buffers buffers,
                          CallOptions options) try {
  const Registered &call = registry().at(text);
  Arguments arguments = call.arguments;
  std::vector<Tensor *> tensors = tensorsOf(arguments);
  auto result = [&](std::size_t i) {
    return *buffers.results.get<ffi::AnyBuffer>(i).value();
  };
  ffi::Span<const int64_t> extents = result(0).dimensions().first(mapped);
  std::int64_t count = 1;
  for (std::int64_t extent : extents)
    count *= extent;

  options.results.resize(results);
  for (std::int64_t index = 0; index < count; ++index) {
    for (std::size_t i = 0; i < tensors.size(); ++i)
      *tensors[i] = partOf(buffers.arguments.get<ffi::AnyBuffer>(i).value(),
                           extents, index, options.device);
    for (std::int64_t i = 0; i < results; ++i)
      options.results[i] = partOf(result(i), extents, index, options.device);
    call.kernel(arguments, options);
  }
  return ffi::Error::Success();
} catch (const std::exception &error) {
  return ffi::Error::InvalidArgument(error.what());
}

static ffi::Error onCpu(std::string_view text, std::int64_t results,
                        std::int64_t mapped, ffi::RemainingArgs arguments,
                        ffi::RemainingRets buffers) {
  return execute(text, results, mapped, {arguments, buffers}, {});
}

static ffi::Error onGpu(std::string_view text, std::int64_t results,
                        std::int64_t mapped, ffi::RemainingArgs arguments,
                        ffi::RemainingRets buffers, void *stream,
                        std::int32_t gpu, ffi::ScratchAllocator scratch) {
  // The workspace's size depends on the GPU, so tracing cannot know it. The
  // runs of a mapped call have one size, and take turns on the stream.
  std::optional<void *> workspace;
  auto allocate = [&](Tensor layout) {
    if (!workspace)
      workspace = scratch.Allocate(layout.elements(), /*alignment=*/16);
    if (!workspace)
      throw Error(ErrorKind::Device, "XLA has no memory for a workspace of " +
                                         std::to_string(layout.elements()) +
                                         " bytes");
    layout.data = *workspace;
    return layout;
  };
  return execute(text, results, mapped, {arguments, buffers},
                 {.stream = stream, .device = {gpu}, .allocate = allocate});
}

static auto bindCall() {
  return ffi::Ffi::Bind()
      .Attr<std::string_view>("call")
      .Attr<std::int64_t>("results")
      .Attr<std::int64_t>("mapped")
      .RemainingArgs()
      .RemainingRets();
}

XLA_FFI_DEFINE_HANDLER(CpuHandler, onCpu, bindCall());
XLA_FFI_DEFINE_HANDLER(GpuHandler, onGpu,
                       bindCall()
                           .Ctx<ffi::PlatformStream<void *>>()
                           .Ctx<ffi::DeviceOrdinal>()
                           .Ctx<ffi::ScratchAllocator>());

static void registerCall(std::string text, const Kernel &kernel,
                         const nb::dict &named) {
  Arguments arguments = Converter().toArguments(kernel, nb::tuple(), named);
  // Tracing has refused every other name.
  for (auto &[name, value] : arguments.named)
    name = std::ranges::find(kernel.parameters(), name, &Parameter::name)->name;
  registry().add(std::move(text), {kernel, std::move(arguments)});
}

void bindXla(nb::module_ &module) {
  module.def("register_xla_call", &registerCall);
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void *>(CpuHandler));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void *>(GpuHandler));
  module.attr("xla_handlers") = handlers;
}

} // namespace attile::python
