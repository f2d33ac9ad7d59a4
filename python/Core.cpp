// attile._core: the C++ interface, for the Python package to dress.

#include "api/Debugging.h"
#include "python/Converter.h"
#include "python/Gil.h"
#include "python/Trace.h"
#include "python/Xla.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

using namespace attile;
using namespace attile::python;
using namespace nb::literals;

/// Python's `sys.stdout` may not be the process's.
static void printLine(std::string_view line) {
  WithGil gil;
  nb::print(nb::str(line.data(), line.size()));
}

/// The only thread on which Python runs signal handlers.
static unsigned long mainThread;

static void runSignalHandlers() {
  WithGil gil;
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
}

/// Runs `work` while Python's other threads run, until it ends or a signal's
/// handler raises.
template <typename Work>
static auto interruptibly(Work work) {
  Interruptible scope(
      PyThread_get_thread_ident() == mainThread ? runSignalHandlers : nullptr);
  WithoutGil released;
  return work();
}

static Results run(Converter &converter, const Kernel &kernel,
                   const Arguments &arguments, CallOptions options) {
  options.stream = converter.stream();
  options.print = printLine;
  options.allocate = [&](const Tensor &layout) {
    WithGil gil;
    return converter.allocate(layout);
  };
  return interruptibly([&] { return kernel(arguments, options); });
}

static Results run(Converter &converter, const Kernel &kernel,
                   const nb::tuple &positional, const nb::dict &named,
                   CallOptions options = {}) {
  return run(converter, kernel,
             converter.toArguments(kernel, positional, named),
             std::move(options));
}

/// Makes a call that needs little of Python, or else returns NotImplemented.
///
/// `record` is None or the library's hook for autograd, which gets the
/// arguments and the result. A call that has one is also left to Python if its
/// last positional tensor is the start of the one before.
static nb::object callPlainly(const Kernel &kernel, const nb::tuple &positional,
                              const nb::dict &named, nb::handle record) {
  CallKind kind = kindOf(positional, named, !record.is_none());
  if (kind == CallKind::Other)
    return nb::not_implemented();
  Converter converter;
  Arguments arguments = converter.toArguments(kernel, positional, named);
  if (std::span values = arguments.positional;
      !record.is_none() && values.size() > 1) {
    const auto *part = std::get_if<Tensor>(&values.back());
    const auto *whole = std::get_if<Tensor>(&values[values.size() - 2]);
    if (part && whole && isPrefix(*part, *whole))
      return nb::not_implemented();
  }
  nb::object result =
      Converter::toObject(run(converter, kernel, arguments, {}).value);
  return kind == CallKind::Recorded ? record(positional, named, result)
                                    : result;
}

/// A file's name, or a line of it, need not be UTF-8.
static nb::object decoded(const std::string &text) {
  return nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
}

static nb::object toObject(const Finding &finding) {
  nb::dict fields, indices;
  if (!finding.where.empty()) {
    fields["file"] = decoded(finding.where[0].file);
    fields["line"] = finding.where[0].line;
  }
  if (const std::optional<Place> &place = finding.place) {
    for (const Place::Index &index : place->indices)
      indices[decoded(index.name)] = index.start;
    fields["launch"] = place->position.launch;
    fields["point"] = nb::tuple(nb::cast(place->position.point));
  }
  return nb::module_::import_("attile.errors")
      .attr("Finding")(finding.kind, decoded(finding.message),
                       decoded(finding.report), "indices"_a = indices,
                       "element"_a = decoded(finding.element),
                       "command"_a = decoded(finding.command), **fields);
}

static void translate(const std::exception_ptr &thrown, void *) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error &error) {
    nb::list findings;
    if (const auto *checked = dynamic_cast<const CheckError *>(&error))
      for (const Finding &finding : checked->findings)
        findings.append(toObject(finding));
    nb::object raised = nb::module_::import_("attile.errors")
                            .attr("_make")(static_cast<int>(error.kind()),
                                           decoded(error.what()), findings);
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

static nb::object compare(const Kernel &kernel, const nb::dict &named,
                          std::optional<Kernel> reference,
                          const nb::dict &expected, std::string arch,
                          double tolerance) {
  Converter converter;
  SavedCall call{kernel};
  DiffOptions options{.reference = std::move(reference),
                      .arch = std::move(arch),
                      .tolerance = tolerance};
  for (auto &[name, value] :
       converter.toArguments(kernel, nb::tuple(), named).named) {
    if (const auto *tensor = std::get_if<Tensor>(&value))
      options.device = tensor->device;
    call.arguments.emplace_back(name, value);
  }
  options.stream = converter.stream();
  for (auto [name, tensor] : expected)
    options.expected.emplace_back(nb::cast<std::string>(name),
                                  std::get<Tensor>(converter.toValue(tensor)));
  std::optional<Finding> finding =
      interruptibly([&] { return diff(call, options).finding; });
  return finding ? toObject(*finding) : nb::none();
}

static void bindValues(nb::module_ &module) {
  nb::class_<Builtin>(module, "Builtin")
      .def(nb::init<std::string>())
      .def_ro("name", &Builtin::name)
      .def("__repr__", [](const Builtin &self) { return self.name; })
      .def("__hash__",
           [](const Builtin &self) { return nb::hash(nb::cast(self.name)); })
      .def(
          "__eq__",
          [](const Builtin &a, const Builtin &b) { return a.name == b.name; },
          nb::is_operator());

  auto shapeOf = [](const TensorSpec &self) {
    std::span extents = self.tensor.extents();
    return Converter::toObject(Tuple(extents.begin(), extents.end()));
  };
  nb::class_<TensorSpec>(module, "TensorSpec",
                         "A row-major tensor's shape and type, without data.")
      .def(
          "__init__",
          [](TensorSpec *self, const std::vector<std::int64_t> &shape,
             nb::handle dtype) {
            Value type = Converter().toValue(dtype);
            if (!std::holds_alternative<DType>(type))
              throw Error(ErrorKind::Type, "'dtype' is not an element type");
            new (self) TensorSpec{{nullptr, std::get<DType>(type), shape}};
          },
          "shape"_a, "dtype"_a)
      .def_prop_ro("shape", shapeOf)
      .def_prop_ro("dtype",
                   [](const TensorSpec &self) {
                     return Converter::toObject(self.tensor.dtype);
                   })
      .def("__repr__", [=](const TensorSpec &self) {
        return nb::str("TensorSpec({}, {})")
            .format(shapeOf(self), nameOf(self.tensor.dtype));
      });
}

static void bindSources(nb::module_ &module) {
  nb::class_<Function>(module, "Function")
      .def_prop_ro("name", &Function::name)
      .def_prop_ro("documentation", &Function::documentation)
      .def_prop_ro("sources",
                   [](const Function &self) {
                     nb::list sources;
                     for (const auto &[file, text, line] : self.sources())
                       sources.append(nb::make_tuple(
                           nb::bytes(file.data(), file.size()), line,
                           nb::bytes(text.data(), text.size())));
                     return sources;
                   })
      .def_static("parse", [](std::string file, std::string text, unsigned line,
                              const nb::dict &captured,
                              std::vector<std::string> parameters) {
        Converter converter;
        std::vector<std::pair<std::string, Value>> constants;
        for (auto [key, object] : captured) {
          auto name = nb::cast<std::string>(key);
          try {
            constants.emplace_back(name, converter.toValue(object));
          } catch (const Error &error) {
            if (!error.where().empty())
              throw;
            throw Error(error.kind(), file + ":" + std::to_string(line) +
                                          ": error: the captured name '" +
                                          name + "' " + error.message());
          }
        }
        return Function::parse({std::move(file), std::move(text), line},
                               constants, std::move(parameters));
      });

  nb::class_<Module>(module, "Module")
      .def_static("load", &load)
      .def_static("library", &library)
      .def_static("parse",
                  [](std::string file, std::string text) {
                    return Module::parse({std::move(file), std::move(text)});
                  })
      .def("kernel_names", &Module::kernelNames)
      .def("function", &Module::function);
}

static void bindCompiled(nb::module_ &module) {
  nb::class_<CompiledLaunch>(module, "CompiledLaunch",
                             "One launch, in each form that it takes.")
      .def_ro("name", &CompiledLaunch::name)
      .def_ro("tile", &CompiledLaunch::tile)
      .def_ro("sched", &CompiledLaunch::sched)
      .def_ro("llvm", &CompiledLaunch::llvm)
      .def_ro("ptx", &CompiledLaunch::ptx)
      .def_ro("remarks", &CompiledLaunch::remarks);
}

static nb::list describeParameters(const Kernel &kernel) {
  nb::list described;
  for (const Parameter &parameter : kernel.parameters()) {
    constexpr std::array Kinds{"Tensor", "InOut", "bool", "int",
                               "float",  "Any",   "Const"};
    nb::list defaults;
    if (parameter.defaultValue)
      defaults.append(Converter::toObject(*parameter.defaultValue));
    described.append(nb::make_tuple(
        parameter.name, Kinds[static_cast<int>(parameter.kind)], defaults));
  }
  return described;
}

static void bindKernel(nb::module_ &module) {
  using Positional = const nb::tuple &;
  using Named = const nb::dict &;
  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<Function>())
      .def("parameters", &describeParameters)
      .def("call",
           [](const Kernel &self, Positional positional, Named named) {
             Converter converter;
             return Converter::toObject(
                 run(converter, self, positional, named).value);
           })
      .def("call_plainly", &callPlainly, "args"_a, "kwargs"_a,
           "record"_a.none())
      .def("call_with_names",
           [](const Kernel &self, Named named, Positional memory) {
             Converter converter;
             CallOptions options;
             for (nb::handle tensor : memory)
               options.results.push_back(
                   std::get<Tensor>(converter.toValue(tensor)));
             Results results =
                 run(converter, self, nb::tuple(), named, std::move(options));
             nb::list names;
             for (const auto &[name, tensor] : results.tensors)
               names.append(name);
             return nb::make_tuple(Converter::toObject(results.value), names);
           })
      .def("interpret",
           [](const Kernel &self, Positional positional, Named named,
              std::string arch, int blocks, std::uint64_t seed, bool check) {
             Converter converter;
             return Converter::toObject(run(converter, self, positional, named,
                                            {.interpret = true,
                                             .arch = std::move(arch),
                                             .blocks = blocks,
                                             .seed = seed,
                                             .check = check})
                                            .value);
           })
      .def("debug",
           [](const Kernel &self, Positional positional, Named named,
              std::vector<std::string> commands) {
             Converter converter;
             return Converter::toObject(
                 run(converter, self, positional, named,
                     {.interpret = true, .debug = std::move(commands)})
                     .value);
           })
      .def("diff", &compare, "named"_a, "reference"_a.none(), "expected"_a,
           "arch"_a, "tolerance"_a)
      .def("shapes",
           [](const Kernel &self, Positional positional, Named named) {
             Converter converter;
             Results results =
                 self(converter.toArguments(self, positional, named),
                      {.shapesOnly = true});
             return nb::make_tuple(Converter::toObject(results.value),
                                   results.workspaceBytes);
           })
      .def("trace", &trace)
      .def("compile", [](const Kernel &self, Positional positional, Named named,
                         const std::string &arch) {
        Converter converter;
        Arguments arguments = converter.toArguments(self, positional, named);
        WithoutGil released;
        Compiled compiled = self.compile(arguments, arch);
        return std::pair(std::move(compiled.tile),
                         std::move(compiled.launches));
      });
}

// NOLINTNEXTLINE: the macro's own names.
NB_MODULE(_core, module) {
  // Kernels often live until the process ends, which is no leak.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  mainThread = nb::cast<unsigned long>(
      nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  bindValues(module);
  bindSources(module);
  bindCompiled(module);
  bindKernel(module);
  bindXla(module);
  module.def("synchronize", &synchronize, nb::call_guard<WithoutGil>(),
             "Waits for every GPU that attile has used, and raises if a kernel "
             "failed a check there.");
  module.def(
      "is_prefix",
      [](nb::handle part, nb::handle whole) {
        Converter converter;
        try {
          return isPrefix(std::get<Tensor>(converter.toValue(part)),
                          std::get<Tensor>(converter.toValue(whole)));
        } catch (const std::exception &) {
          // The kernel that is called next says what is wrong with them.
          return false;
        }
      },
      "part"_a.none(), "whole"_a.none());
  module.attr("version") = version();
}
