// Finds where each tile is read for the last time. Releasing it there keeps few
// buffers in the cache, and lets an accumulator be updated in place.

#include "interpreter/Program.h"

#include <algorithm>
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

// Sets of registers are sorted, and small.
static Regs united(Regs a, const Regs &b) {
  a.insert(a.end(), b.begin(), b.end());
  std::ranges::sort(a);
  a.erase(std::unique(a.begin(), a.end()), a.end());
  return a;
}

static Regs without(Regs a, const Regs &b) {
  std::erase_if(a, [&](Reg reg) { return std::ranges::contains(b, reg); });
  return a;
}

void findLastUses(Program &program) {
  std::vector<Instruction> &code = program.code;
  int size = static_cast<int>(code.size()), grid = -1;
  std::vector<std::vector<int>> successors(size);
  for (int at = 0; at < size; ++at) {
    if (std::holds_alternative<op::Grid>(code[at].operation))
      grid = at;
    successors[at] = successorsOf(program, at, grid);
  }

  std::vector<Regs> before(size), after(size);
  for (bool changed = true; std::exchange(changed, false);)
    for (int at = size - 1; at >= 0; --at) {
      for (int next : successors[at])
        after[at] = united(std::move(after[at]), before[next]);
      Regs live = united(without(after[at], code[at].writes), code[at].reads);
      changed |= live != before[at];
      before[at] = std::move(live);
    }

  for (int at = 0; at < size; ++at)
    code[at].dying =
        without(united(code[at].reads, code[at].writes), after[at]);
  for (int at = 0; at < size; ++at)
    for (int next : successors[at])
      if (std::holds_alternative<op::Drop>(code[next].operation))
        code[next].dying = without(after[at], before[next]);
}

} // namespace attile::interpreter
