// What each command of `attile` does.

#ifndef ATTILE_TOOLS_ATTILE_COMMANDS_H
#define ATTILE_TOOLS_ATTILE_COMMANDS_H

#include "api/Debugging.h"
#include "tools/attile/Arguments.h"

namespace attile::cli {

struct Options {
  std::string kernel;
  Words arguments;
  std::string output;
  std::string arch;

  std::string device = "cpu";
  int blocks = 2;

  std::string emit = "ptx";
  std::optional<std::size_t> launch;
  bool explain = false;
  std::vector<std::string> variants;
  bool assemble = false;

  double seconds = 1;
  double flops = 0;
  std::vector<std::string> trials;

  bool json = false;
  std::string against, fault;
  double tolerance = 0;

  std::string at;
  std::vector<std::string> breakpoints, scripts, commands;
  bool batch = false, attached = false;
};

Device parseDevice(std::string_view text);
/// The kernel and its arguments. A saved call may give both, or some arguments.
SavedCall loadCall(const Options &options);
/// Says on the standard error how the launch runs, and which slower routes it
/// takes.
void explain(const CompiledLaunch &launch);

void run(const Options &options);
void compile(const Options &options);
void bench(const Options &options);
void tune(const Options &options);
// These return the exit status.
int check(const Options &options);
int diff(const Options &options);
int debug(const Options &options);
int serveAdapter();

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_COMMANDS_H
