// attile: runs, compiles and times kernels from the command line.

#include "tools/attile/Commands.h"

#include <CLI/CLI.hpp>

#include <cstdio>

using namespace attile::cli;

static CLI::App *addCommand(CLI::App &app, Options &options, const char *name,
                            const char *description,
                            void (*action)(const Options &)) {
  CLI::App *command = app.add_subcommand(name, description);
  command->add_option("kernel", options.kernel, "FILE.tile:NAME")->required();
  command->add_option("arguments", options.arguments.words,
                      "NAME=VALUE, or a .npz or .safetensors file of them");
  command->footer(
      "A tensor is FILE.npy, FILE.npz[:NAME] or FILE.safetensors[:NAME], with "
      ":TYPE to convert it;\nor random:2x300x4x64:bf16, or zeros:SHAPE:TYPE. "
      "Other values are written as in Python.");
  command->callback([&options, action] { action(options); });
  return command;
}

static void addRunOptions(CLI::App *command, Options &options) {
  command->add_option("--device", options.device,
                      "cpu (the default), cuda or cuda:N");
  command->add_option(
      "--arch", options.arch,
      "A GPU such as sm_90a. The CPU then runs its scheduled IR");
  command->add_option("--blocks", options.blocks,
                      "How many blocks run scheduled IR on the CPU (2)");
  command->add_option(
      "--seed", options.arguments.seed,
      "Of random tensors, and of the order of a schedule's roles (0)");
}

int main(int argc, char **argv) {
  CLI::App app("attile compiles kernels on tiles for NVIDIA GPUs, and "
               "interprets them on the CPU.",
               "attile");
  app.require_subcommand(1);
  app.set_version_flag("--version", std::string(attile::version()));
  Options options;

  CLI::App *command = addCommand(app, options, "run", "Run a kernel once", run);
  command->add_option("-o,--output", options.output,
                      "A .npy, .npz or .safetensors file for the results");
  addRunOptions(command, options);

  command = addCommand(app, options, "compile",
                       "Compile a kernel for a GPU, which need not be present",
                       compile);
  command->add_option("-o,--output", options.output, "The file to write");
  command->add_option("--arch", options.arch, "The GPU (sm_90a)");
  command->add_option("--emit", options.emit, "The form to write (ptx)")
      ->check(CLI::IsMember({"tile", "sched", "llvm", "ptx", "cubin"}));
  command->add_option("--launch", options.launch,
                      "Write only this launch, counting from 0");
  command->add_flag("--explain", options.explain,
                    "Say which slower routes were taken, and why");

  command = addCommand(app, options, "bench", "Time a kernel", bench);
  addRunOptions(command, options);
  command->add_option("--seconds", options.seconds, "How long to measure (1)")
      ->check(CLI::Range(0.0, 1e6));
  command->add_option("--flops", options.flops,
                      "Operations in one call, to report a rate");

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception &error) {
    const auto *own = dynamic_cast<const attile::Error *>(&error);
    bool placed = own && !own->where().empty();
    std::fprintf(stderr, "%s%s\n", placed ? "" : "error: ", error.what());
    return 1;
  }
  if (std::fflush(stdout) == 0)
    return 0;
  std::perror("error: cannot write the standard output");
  return 1;
}
