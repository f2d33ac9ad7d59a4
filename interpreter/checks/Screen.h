// The quick half of checking. It watches a launch at nearly full speed, on all
// threads, and says only whether something may be wrong. A replay then finds
// out what, and where.

#ifndef ATTILE_INTERPRETER_CHECKS_SCREEN_H
#define ATTILE_INTERPRETER_CHECKS_SCREEN_H

#include "interpreter/checks/Shadow.h"

namespace attile::interpreter {

struct Screened {
  Expected<> outcome;
  /// A race, or a read of what was never written.
  bool hazard = false;
  /// An overflow anywhere, or a NaN or an infinity in an output.
  bool extreme = false;
};

/// Runs `program`, whose risky operations are apart, as `run` does.
Screened screen(const Program &program, std::span<const Operand> operands,
                RunOptions options, Shadow &shadow);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHECKS_SCREEN_H
