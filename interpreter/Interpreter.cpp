#include "interpreter/Interpreter.h"

#include "interpreter/Machine.h"

#include <chrono>

namespace attile::interpreter {

static thread_local Check checkOfThisThread = nullptr;

Check exchangeCheck(Check check) {
  return std::exchange(checkOfThisThread, check);
}

bool checkIfDue() {
  using Clock = std::chrono::steady_clock;
  static thread_local Clock::time_point due;
  if (!checkOfThisThread)
    return false;
  if (Clock::time_point now = Clock::now(); now >= due) {
    due = now + std::chrono::milliseconds(100);
    checkOfThisThread();
  }
  return true;
}

Expected<> run(const Program &program, std::span<const Operand> operands,
               const RunOptions &options) {
  Expected<Machine> machine = Machine::start(program, operands, options);
  if (!machine)
    return std::unexpected(machine.error());
  if (!machine->resume())
    return std::unexpected(machine->failure());
  if (std::holds_alternative<op::Grid>(machine->next().operation))
    return runGrid(program, *machine, options);
  if (std::holds_alternative<op::End>(machine->next().operation))
    return {};
  return runRoles(program, *machine, options);
}

} // namespace attile::interpreter
