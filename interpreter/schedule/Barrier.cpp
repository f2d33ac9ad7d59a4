#include "interpreter/schedule/Barrier.h"

#include "runtime/Format.h"

#include <utility>

namespace attile::interpreter {

Finding Barrier::arrive(Agent &agent, const Instruction &instruction, int count,
                        int expected) {
  if (arrived + count > expected)
    return text::format("too many arrivals at {}: {} brings {}, and the phase "
                        "has {} of its {}",
                        name, agent.name, count, arrived, expected);
  for (const Moment &earlier : last)
    if (!agent.knows(earlier))
      return text::format(
          "too many arrivals at {}: {} may be counted in the phase before its "
          "own, since nothing orders it after {}",
          name, agent.name, interpreter::describe(earlier));
  arrivals.push_back({&agent, agent.now, &instruction});
  join(gathered, agent.publish());
  arrived += count;
  if (arrived < expected)
    return std::nullopt;

  for (const Moment &wait : waits)
    if (wait.agent->id >= gathered.size() ||
        gathered[wait.agent->id] < wait.time)
      return text::format("phase overrun at {}: {} ends a phase while {} may "
                          "not yet have seen the one before",
                          name, agent.name, interpreter::describe(wait));
  ++ended;
  arrived = 0;
  published = std::exchange(gathered, {});
  beforeLast = std::exchange(last, std::exchange(arrivals, {}));
  waits.clear();
  return std::nullopt;
}

bool Barrier::hasArrived(const Agent &agent) const {
  return std::ranges::contains(arrivals, &agent, &Moment::agent);
}

Finding Barrier::pass(Agent &agent, const Instruction &instruction) {
  for (const Moment &earlier : beforeLast)
    if (!agent.knows(earlier))
      return text::format(
          "phase overrun at {}: {} may pass on an older phase of the same "
          "parity, since nothing orders it after {}",
          name, agent.name, interpreter::describe(earlier));
  leave(agent);
  waits.push_back({&agent, agent.now, &instruction});
  return std::nullopt;
}

std::string Barrier::describeProgress() const {
  return text::format("{}, which has ended {} phases and has {} arrivals", name,
                      ended, arrived);
}

} // namespace attile::interpreter
