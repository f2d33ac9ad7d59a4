// Finds where each tile is read for the last time. Releasing it there keeps few
// buffers in the cache, and lets an accumulator be updated in place.

#include "interpreter/Program.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <utility>

namespace attile::interpreter {

/// Where control may go from `at`. `grid` is the position of the grid, if any.
static std::vector<int> successorsOf(const Program &program, int at, int grid) {
  const Operation &operation = program.code[at].operation;
  if (const auto *jump = std::get_if<op::Jump>(&operation))
    return {jump->target};
  if (const auto *step = std::get_if<op::LoopStep>(&operation))
    return {step->target};
  if (const auto *branch = std::get_if<op::Branch>(&operation))
    return {at + 1, branch->otherwise};
  if (const auto *test = std::get_if<op::LoopTest>(&operation))
    return {at + 1, test->otherwise};
  std::vector<int> successors;
  if (std::holds_alternative<op::Fork>(operation)) {
    for (const Role &role : program.roles)
      successors.push_back(role.entry);
  } else if (!std::holds_alternative<op::End>(operation)) {
    successors.push_back(at + 1);
  } else if (grid >= 0) {
    successors.push_back(grid + 1);
  }
  return successors;
}

static Regs without(const std::set<Reg> &some, const std::set<Reg> &others) {
  Regs rest;
  std::ranges::copy_if(some, std::back_inserter(rest),
                       [&](Reg reg) { return !others.contains(reg); });
  return rest;
}

void findLastUses(Program &program) {
  std::vector<Instruction> &code = program.code;
  int size = static_cast<int>(code.size()), grid = -1;
  // Live registers are stored only where control can jump, since a long kernel
  // has thousands at each instruction.
  std::map<int, std::vector<int>> jumps;
  std::map<int, std::set<Reg>> liveAt;
  for (int at = 0; at < size; ++at) {
    if (std::holds_alternative<op::Grid>(code[at].operation))
      grid = at;
    if (auto targets = successorsOf(program, at, grid);
        targets != std::vector{at + 1})
      for (int target : jumps[at] = std::move(targets))
        liveAt[target];
  }

  auto isDrop = [&](int at) {
    return std::holds_alternative<op::Drop>(code[at].operation);
  };
  for (bool changed = true; std::exchange(changed, false);) {
    std::set<Reg> live;
    for (int at = size - 1; at >= 0; --at) {
      if (auto jump = jumps.find(at); jump != jumps.end()) {
        live.clear();
        for (int target : jump->second)
          live.insert_range(liveAt[target]);
        for (int target : jump->second | std::views::filter(isDrop))
          code[target].dying = without(live, liveAt[target]);
      }
      Instruction &own = code[at];
      if (!isDrop(at)) {
        std::set<Reg> used(std::from_range, own.reads);
        used.insert_range(own.writes);
        own.dying = without(used, live);
      }
      for (Reg reg : own.writes)
        live.erase(reg);
      live.insert_range(own.reads);
      if (auto known = liveAt.find(at);
          known != liveAt.end() && known->second != live)
        known->second = live, changed = true;
    }
  }
}

} // namespace attile::interpreter
