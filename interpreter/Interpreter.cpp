#include "interpreter/Interpreter.h"

#include "interpreter/Machine.h"

namespace attile::interpreter {

Expected<> run(const Program &program, std::span<const Operand> operands,
               const RunOptions &options) {
  Expected<Machine> machine = Machine::start(program, operands, options);
  if (!machine)
    return tl::unexpected(machine.error());
  if (!machine->resume())
    return tl::unexpected(machine->failure());
  if (std::holds_alternative<op::Grid>(machine->next().operation))
    return runGrid(program, *machine, options);
  if (std::holds_alternative<op::End>(machine->next().operation))
    return {};
  return runRoles(program, *machine, options);
}

} // namespace attile::interpreter
