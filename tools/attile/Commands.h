// What each command of `attile` does.

#ifndef ATTILE_TOOLS_ATTILE_COMMANDS_H
#define ATTILE_TOOLS_ATTILE_COMMANDS_H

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

  double seconds = 1;
  double flops = 0;
};

void run(const Options &options);
void compile(const Options &options);
void bench(const Options &options);

} // namespace attile::cli

#endif // ATTILE_TOOLS_ATTILE_COMMANDS_H
