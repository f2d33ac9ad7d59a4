#include "tools/attile/Commands.h"

#include "runtime/Format.h"
#include "runtime/KernelImage.h"
#include "tools/attile/Elements.h"
#include "tools/attile/Library.h"
#include "tools/attile/Runner.h"
#include "tools/attile/TensorFiles.h"
#include "tools/attile/Toolchain.h"

#include <algorithm>
#include <charconv>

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
    throw Error(
        ErrorKind::Value,
        text::format("--device is cpu, cuda or cuda:N, not '{}'", text));
  return device;
}

SavedCall loadCall(const Options &options) {
  auto isSaved = [](const std::string &word) {
    return word.ends_with(".call") && !word.contains('=');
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
    return std::ranges::contains(given, argument.first,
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

static void printScalars(const Value &value) {
  if (const auto *tuple = std::get_if<Tuple>(&value))
    std::ranges::for_each(*tuple, printScalars);
  else if (const auto *flag = std::get_if<bool>(&value))
    text::print("{}\n", *flag ? "True" : "False");
  else if (const auto *integer = std::get_if<std::int64_t>(&value))
    text::print("{}\n", *integer);
  else if (const auto *real = std::get_if<double>(&value))
    text::print("{}\n", text::number(*real));
}

void run(const Options &options) {
  if (!options.output.empty())
    requireTensorFile(options.output);
  CallOptions how = callOptionsOf(options);
  Kernel kernel = loadKernel(options.kernel);
  auto [value, outputs] =
      Runner({kernel, parseArguments(kernel, options.arguments)}, how).run();
  if (!options.output.empty())
    writeTensors(options.output, outputs);
  for (const auto &[name, tensor] : outputs)
    text::print("{}: {}\n", name, summarize(tensor));
  printScalars(value);
}

void explain(const CompiledLaunch &launch) {
  text::print(stderr, "{}:\n{}", launch.name, launch.description);
  if (launch.image)
    text::print(stderr, "  a block has {} threads and {} KB of shared memory\n",
                launch.image->threads,
                (launch.image->sharedBytes + 1023) / 1024);
  if (launch.remarks.empty())
    text::print(stderr, "  no slower route was taken\n");
  else
    text::print(stderr, "{}\n", text::join(launch.remarks, "\n"));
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
  Compiled compiled =
      kernel.compile({{}, {values.begin(), values.end()}}, arch, last);

  std::span launches(compiled.launches);
  if (options.launch ? *options.launch >= launches.size()
                     : options.emit == "cubin" && launches.size() != 1)
    throw Error(ErrorKind::Value,
                text::format("{} has {} launches; choose one with --launch, "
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
    text::print("{}", text);
  else
    writeFile(options.output, {text});
}

void bench(const Options &options) {
  Kernel kernel = loadKernel(options.kernel);
  auto [first, median, fastest, calls] =
      Runner({kernel, parseArguments(kernel, options.arguments)},
             callOptionsOf(options))
          .time(options.seconds);
  text::print(
      "first call  {:.4g} ms\nmedian      {:.4g} ms\nfastest     {:.4g} "
      "ms\ncalls       {}\n",
      1e3 * first, 1e3 * median, 1e3 * fastest, calls);
  if (options.flops > 0)
    text::print("rate        {:.4g} TFLOP/s\n", options.flops / median / 1e12);
}

} // namespace attile::cli
