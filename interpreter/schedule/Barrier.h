// A slot's barrier, or a meeting point.
//
// Hardware tells phases apart only by counting, and by one bit of parity. So a
// schedule is right in every ordering only if, by happens-before:
//
//  1. an arrival follows the end of the phase before its own;
//  2. a wait for a phase follows the end of the phase before that one;
//  3. that wait precedes the end of the phase after it.
//
// With these checked, every ordering pairs the same arrivals with the same
// waits, and so one run finds what any run would.

#ifndef ATTILE_INTERPRETER_SCHEDULE_BARRIER_H
#define ATTILE_INTERPRETER_SCHEDULE_BARRIER_H

#include "interpreter/schedule/Agent.h"

namespace attile::interpreter {

class Barrier {
public:
  explicit Barrier(std::string name) : name(std::move(name)) {}

  /// Counts `count` arrivals toward the `expected` that end a phase.
  Finding arrive(Agent &agent, const Instruction &instruction, int count,
                 int expected);
  bool hasArrived(const Agent &agent) const;

  int64_t endedPhases() const { return ended; }
  /// Lets `agent` through on the phase that ended last.
  Finding pass(Agent &agent, const Instruction &instruction);
  /// The same at a meeting point, where there is no parity to mistake.
  void leave(Agent &agent) const { join(agent.seen, published); }

  const std::string &describe() const { return name; }
  /// What it is still short of, for the report of a deadlock.
  std::string describeProgress() const;

private:
  std::string name;
  int64_t ended = 0;
  int arrived = 0;
  /// What the arrivals of this phase know, and what those of the last did.
  Clock gathered, published;
  /// The arrivals of this phase, of the last, and of the one before.
  std::vector<Moment> arrivals, last, beforeLast;
  /// Those that passed on the last phase.
  std::vector<Moment> waits;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_SCHEDULE_BARRIER_H
