// attile: runs, compiles, times, tunes, checks and debugs kernels from the
// command line.

#include "tools/attile/Commands.h"

#include <CLI/CLI.hpp>

#include <cstdio>

using namespace attile::cli;

static CLI::App *
addCommand(CLI::App &app, Options &options, const char *name,
           const char *description,
           const std::function<void(const Options &)> &action) {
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

static void addDebugging(CLI::App &app, Options &options, int &status) {
  auto add = [&](const char *name, const char *description,
                 int (*action)(const Options &)) {
    CLI::App *command = addCommand(
        app, options, name, description,
        [&status, action](const Options &given) { status = action(given); });
    command->get_option("kernel")->description(
        "FILE.tile:NAME, or a FILE.call that ATTILE_DUMP saved");
    command->add_option("--seed", options.arguments.seed,
                        "Of random tensors, and of a schedule's order (0)");
    return command;
  };

  CLI::App *command =
      add("check", "Look for a kernel's bugs, on the CPU", check);
  command->add_option("--arch", options.arch,
                      "Check this GPU's schedule too, such as sm_90a");
  command->add_option("--blocks", options.blocks,
                      "How many blocks run that schedule (2)");
  command->add_flag("--json", options.json, "Write the findings as JSON");

  command = add("debug", "Step through a kernel", debug);
  command->add_option("--at", options.at, "Start at [LAUNCH:]I,J,...[:STEP]");
  command->add_option("--break", options.breakpoints, "Set a breakpoint")
      ->allow_extra_args(false);
  command
      ->add_option("-x,--command", options.scripts, "Run this file's commands")
      ->allow_extra_args(false);
  command
      ->add_option("-e,--ex", options.commands, "Run this command, after those")
      ->allow_extra_args(false);
  command->add_flag("--batch", options.batch, "Then exit");
  // For a program that has stopped in a kernel.
  command->add_flag("--attached", options.attached)->group("");

  command = add("diff", "Find where a kernel parts from a reference", diff);
  command->add_option(
      "--against", options.against,
      "Another FILE.tile[:NAME], or a file of expected results; "
      "by default, the same kernel in the interpreter");
  command->add_option(
      "--device", options.device,
      "Where the kernel runs: cpu (the default), cuda or cuda:N");
  command->add_option(
      "--arch", options.arch,
      "A GPU such as sm_90a. The CPU then runs its scheduled IR");
  command
      ->add_option("--tolerance", options.tolerance,
                   "The error allowed, over a tensor's largest value")
      ->check(CLI::PositiveNumber);
  command->add_option(
      "--inject", options.fault,
      "Make the floats assigned on [FILE:]LINE wrong in the GPU's build");
  command->add_option("--html", options.output, "Write a page of maps");
  command->add_flag("--json", options.json, "Write the findings as JSON");

  app.add_subcommand("dap",
                     "Serve the debugger to an editor, on the standard streams")
      ->callback([&] { status = serveAdapter(); });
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
  command->add_option("--arch", options.arch,
                      "The GPU (sm_90a); for a library, a list with commas");
  command->add_option("--emit", options.emit, "The form to write (ptx)")
      ->check(
          CLI::IsMember({"tile", "sched", "llvm", "ptx", "cubin", "library"}));
  command
      ->add_option(
          "--variant", options.variants,
          "One of a library's variants: \"NAME=VALUE ...\", over the arguments")
      ->allow_extra_args(false);
  command->add_flag("--assemble", options.assemble,
                    "Put machine code in a library, and not PTX");
  command->add_option("--launch", options.launch,
                      "Write only this launch, counting from 0");
  command->add_flag(
      "--explain", options.explain,
      "Describe the schedule, and each slower route that it takes");

  command = addCommand(app, options, "bench", "Time a kernel", bench);
  addRunOptions(command, options);
  command->add_option("--seconds", options.seconds, "How long to measure (1)")
      ->check(CLI::Range(0.0, 1e6));
  command->add_option("--flops", options.flops,
                      "Operations in one call, to report a rate");

  command = addCommand(
      app, options, "tune",
      "Find a kernel's fastest constants and schedule, for later calls", tune);
  command->get_option("kernel")->description(
      "FILE.tile:NAME, or a FILE.call that ATTILE_DUMP saved");
  command
      ->add_option("--try", options.trials,
                   "NAME=A,B,...: values for a Const parameter")
      ->allow_extra_args(false);
  command->add_option("--device", options.device,
                      "cpu (the default), cuda or cuda:N");
  command->add_option("--arch", options.arch,
                      "What to compile for, if not the GPU's own");
  command->add_option("--seed", options.arguments.seed,
                      "Of random tensors (0)");
  command
      ->add_option("--seconds", options.seconds,
                   "How long to measure each candidate (1)")
      ->check(CLI::Range(0.0, 1e6));

  int status = 0;
  addDebugging(app, options, status);

  // gdb's spelling, which CLI11 cannot declare.
  std::vector<const char *> words(argv, argv + argc);
  std::ranges::replace_if(
      words, [](std::string_view word) { return word == "-ex"; }, "--ex");
  try {
    app.parse(argc, words.data());
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : 2;
  } catch (const std::exception &error) {
    const auto *own = dynamic_cast<const attile::Error *>(&error);
    bool placed = own && !own->where().empty();
    std::fprintf(stderr, "%s%s\n", placed ? "" : "error: ", error.what());
    return 1;
  }
  if (std::fflush(stdout) == 0)
    return status;
  std::perror("error: cannot write the standard output");
  return 1;
}
