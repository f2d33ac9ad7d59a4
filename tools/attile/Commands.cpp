#include "tools/attile/Commands.h"

#include "runtime/KernelImage.h"
#include "tools/attile/Elements.h"
#include "tools/attile/Library.h"
#include "tools/attile/TensorFiles.h"
#include "tools/attile/Toolchain.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <thread>

namespace attile::cli {

Device parseDevice(std::string_view text) {
  if (text == "cpu")
    return {};
  Device device{text == "cuda" ? 0 : -1};
  if (text.starts_with("cuda:") &&
      std::from_chars(text.begin() + 5, text.end(), device.gpu).ptr !=
          text.end())
    device = {};
  if (!device.isGpu())
    throw Error(ErrorKind::Value,
                fmt::format("--device is cpu, cuda or cuda:N, not '{}'", text));
  return device;
}

SavedCall loadCall(const Options &options) {
  auto isSaved = [](const std::string &word) {
    return word.ends_with(".call") && word.find('=') == std::string::npos;
  };
  Words words = options.arguments;
  auto file = std::ranges::find_if(words.words, isSaved);
  SavedCall call = isSaved(options.kernel) ? SavedCall::read(options.kernel)
                   : file != words.words.end()
                       ? SavedCall::read(*file)
                       : SavedCall{loadKernel(options.kernel)};
  if (!isSaved(options.kernel) && file != words.words.end()) {
    call.kernel = loadKernel(options.kernel);
    words.words.erase(file);
  }
  NamedValues given = parseArguments(call.kernel, words);
  std::erase_if(call.arguments, [&](const auto &argument) {
    return std::ranges::count(given, argument.first,
                              &NamedValues::value_type::first);
  });
  call.arguments.insert(call.arguments.end(), given.begin(), given.end());
  return call;
}

static CallOptions callOptionsOf(const Options &options) {
  return {.device = parseDevice(options.device),
          .arch = options.arch,
          .blocks = options.blocks,
          .seed = options.arguments.seed};
}

static Value moveTo(Device device, Value value) {
  if (auto *tensor = std::get_if<Tensor>(&value))
    return tensor->to(device);
  if (auto *tuple = std::get_if<Tuple>(&value))
    for (Value &item : *tuple)
      item = moveTo(device, item);
  return value;
}

static Arguments argumentsOn(Device device, const NamedValues &values) {
  Arguments arguments;
  for (const auto &[name, value] : values)
    arguments.named.emplace_back(name, moveTo(device, value));
  return arguments;
}

/// The tensors among `arguments` that the kernel may store to.
static std::vector<std::pair<std::string_view, Tensor *>>
findMutated(const Kernel &kernel, Arguments &arguments) {
  std::vector<std::pair<std::string_view, Tensor *>> mutated;
  for (const Parameter &parameter : kernel.parameters())
    for (auto &[name, value] : arguments.named)
      if (auto *tensor = std::get_if<Tensor>(&value);
          tensor && name == parameter.name &&
          parameter.kind == Parameter::Kind::InOut)
        mutated.emplace_back(name, tensor);
  return mutated;
}

static void printScalars(const Value &value) {
  if (const auto *tuple = std::get_if<Tuple>(&value))
    std::ranges::for_each(*tuple, printScalars);
  else if (const auto *flag = std::get_if<bool>(&value))
    fmt::print("{}\n", *flag ? "True" : "False");
  else if (const auto *integer = std::get_if<std::int64_t>(&value))
    fmt::print("{}\n", *integer);
  else if (const auto *real = std::get_if<double>(&value))
    fmt::print("{}\n", *real);
}

void run(const Options &options) {
  if (!options.output.empty())
    requireTensorFile(options.output);
  CallOptions how = callOptionsOf(options);
  Kernel kernel = loadKernel(options.kernel);
  NamedValues values = parseArguments(kernel, options.arguments);
  Arguments arguments = argumentsOn(how.device, values);
  Results results = kernel(arguments, how);
  synchronize();

  NamedTensors outputs;
  auto has = [&](std::string_view name) {
    return std::ranges::count(outputs, name, &NamedTensors::value_type::first);
  };
  for (const auto &[name, tensor] : results.tensors)
    outputs.emplace_back(name.empty() || has(name)
                             ? fmt::format("result{}", outputs.size())
                             : name,
                         tensor.to({}));
  for (auto [name, tensor] : findMutated(kernel, arguments))
    if (!has(name))
      outputs.emplace_back(name, tensor->to({}));

  if (!options.output.empty())
    writeTensors(options.output, outputs);
  for (const auto &[name, tensor] : outputs)
    fmt::print("{}: {}\n", name, summarize(tensor));
  printScalars(results.value);
}

void explain(const CompiledLaunch &launch) {
  fmt::print(stderr, "{}:\n{}", launch.name, launch.description);
  if (launch.image)
    fmt::print(stderr, "  a block has {} threads and {} KB of shared memory\n",
               launch.image->threads,
               (launch.image->sharedBytes + 1023) / 1024);
  if (launch.remarks.empty())
    fmt::print(stderr, "  no slower route was taken\n");
  else
    fmt::print(stderr, "{}\n", fmt::join(launch.remarks, "\n"));
}

void compile(const Options &options) {
  if (options.emit == "library")
    return writeLibrary(options);
  if (!options.variants.empty() || options.assemble)
    throw Error(ErrorKind::Value,
                "--variant and --assemble are for --emit library");
  if (options.emit == "cubin" && options.output.empty())
    throw Error(ErrorKind::Value, "a cubin is binary, so it needs -o FILE");
  Kernel kernel = loadKernel(options.kernel);
  Words words = options.arguments;
  words.needData = false;
  NamedValues values = parseArguments(kernel, words);
  std::string arch = options.arch.empty() ? "sm_90a" : options.arch;
  Stage last = options.emit == "tile" && !options.explain ? Stage::Tile
               : options.emit == "sched"                  ? Stage::Sched
                                                          : Stage::Ptx;
  Compiled compiled = kernel.compile(argumentsOn({}, values), arch, last);

  std::span launches(compiled.launches);
  if (options.launch ? *options.launch >= launches.size()
                     : options.emit == "cubin" && launches.size() != 1)
    throw Error(ErrorKind::Value,
                fmt::format("{} has {} launches; choose one with --launch, "
                            "counting from 0",
                            kernel.function().name(), launches.size()));
  if (options.launch)
    launches = launches.subspan(*options.launch, 1);

  std::string text;
  for (const CompiledLaunch &launch : launches) {
    text += options.emit == "tile"    ? launch.tile
            : options.emit == "sched" ? launch.sched
            : options.emit == "llvm"  ? launch.llvm
            : options.emit == "ptx"
                ? launch.ptx
                : assemble(launch.ptx, arch, options.explain);
    if (options.explain)
      explain(launch);
  }
  if (options.emit == "tile" && !options.launch)
    text = compiled.tile;
  if (options.output.empty())
    fmt::print("{}", text);
  else
    writeFile(options.output, {text});
}

void bench(const Options &options) {
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;
  CallOptions how = callOptionsOf(options);
  Kernel kernel = loadKernel(options.kernel);
  NamedValues values = parseArguments(kernel, options.arguments);
  Arguments arguments = argumentsOn(how.device, values);
  std::vector<std::pair<Tensor *, std::string>> snapshots;
  for (auto [name, tensor] : findMutated(kernel, arguments))
    snapshots.emplace_back(tensor, bytesOf(tensor->to({})));

  // Every call gets the memory that the first one asked for.
  std::vector<Tensor> memory;
  std::size_t used = 0;
  how.allocate = [&](const Tensor &layout) {
    if (used == memory.size())
      memory.push_back(
          Tensor::empty(layout.dtype, shapeOf(layout), layout.device));
    return memory[used++];
  };
  auto secondsEach = [&](int calls) {
    for (auto &[tensor, bytes] : snapshots) {
      Tensor fresh = Tensor::empty(tensor->dtype, shapeOf(*tensor));
      std::ranges::copy(bytes, static_cast<char *>(fresh.data));
      *tensor = fresh.to(how.device);
    }
    Clock::time_point start = Clock::now();
    for (int i = 0; i < calls; ++i) {
      used = 0;
      kernel(arguments, how);
    }
    synchronize();
    return Seconds(Clock::now() - start).count() / calls;
  };

  // Calls come in bursts, between which a GPU rests: a hot one slows its clock.
  constexpr double Burst = 0.01;
  double first = secondsEach(1);
  int calls = snapshots.empty() ? 1 + Burst / secondsEach(1) : 1;
  std::vector<double> rounds;
  for (auto end = Clock::now() + Seconds(options.seconds);
       rounds.size() < 3 || Clock::now() < end;) {
    if (how.device.isGpu())
      std::this_thread::sleep_for(Seconds(5 * Burst));
    rounds.push_back(secondsEach(calls));
  }
  std::ranges::sort(rounds);
  double median = rounds[rounds.size() / 2];
  fmt::print("first call  {:.4g} ms\nmedian      {:.4g} ms\nfastest     {:.4g} "
             "ms\ncalls       {}\n",
             1e3 * first, 1e3 * median, 1e3 * rounds.front(),
             rounds.size() * calls);
  if (options.flops > 0)
    fmt::print("rate        {:.4g} TFLOP/s\n", options.flops / median / 1e12);
}

} // namespace attile::cli
