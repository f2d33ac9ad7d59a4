// Happens-before, by vector clocks.
//
// An agent is a group, a lone thread, or the copy engine's work on one slot. It
// counts its own time, and knows how far every agent had come when they last
// synchronised. A group is four warps that drift apart, so it learns even of
// its own past only through a barrier.

#ifndef ATTILE_INTERPRETER_SCHEDULE_AGENT_H
#define ATTILE_INTERPRETER_SCHEDULE_AGENT_H

#include "interpreter/Program.h"
#include "runtime/Format.h"

#include <algorithm>

namespace attile::interpreter {

using Time = uint32_t;
/// The time of something that has not happened yet.
constexpr Time Never = ~Time{0};

/// A time for each agent of a block.
using Clock = std::vector<Time>;

inline void join(Clock &clock, const Clock &other) {
  clock.resize(std::max(clock.size(), other.size()));
  for (size_t i = 0; i < other.size(); ++i)
    clock[i] = std::max(clock[i], other[i]);
}

/// What is wrong with a schedule, if anything.
using Finding = std::optional<std::string>;

struct Agent;

/// An instruction that an agent ran.
struct Moment {
  const Agent *agent = nullptr;
  Time time = 0;
  const Instruction *instruction = nullptr;
};

struct Agent {
  std::string name;
  size_t id;
  /// Whether it is several things at once, as all but a lone thread are.
  bool drifts = false;
  Time now = 1;
  Clock seen;

  bool knows(const Agent &other, Time time) const {
    if (&other == this && !drifts)
      return time != Never;
    return other.id < seen.size() && time <= seen[other.id];
  }
  bool knows(const Moment &moment) const {
    return knows(*moment.agent, moment.time);
  }

  /// Returns all that it knows and has done, and starts a new time.
  Clock publish() {
    Clock clock = seen;
    clock.resize(std::max(clock.size(), id + 1));
    clock[id] = now++;
    return clock;
  }
};

/// Such as "sched.dot (linear.tile:16)".
inline std::string describe(const Instruction &instruction) {
  auto kind = std::get<op::Sched>(instruction.operation).kind;
  std::string text =
      text::format("sched.{}", op::Sched::Names[static_cast<size_t>(kind)]);
  if (instruction.where.empty())
    return text;
  const SourceLocation &place = instruction.where.front();
  return text::format("{} ({}:{})", text, place.file, place.line);
}

inline std::string describe(const Moment &moment) {
  return describe(*moment.instruction) + " of " + moment.agent->name;
}

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_SCHEDULE_AGENT_H
