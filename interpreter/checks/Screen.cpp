#include "interpreter/checks/Screen.h"

namespace attile::interpreter {

/// A conversion that is fused into a softmax step cannot be watched. It is safe
/// if its type holds the step's largest weight.
static bool hidesOverflow(const Program &program,
                          const Instruction &instruction) {
  const auto *step = std::get_if<op::SoftmaxStep>(&instruction.operation);
  DType dtype = step ? program.types[step->weights].dtype : DType::F32;
  return dtype < DType::BF16 && step->limit > (dtype == DType::F8E4M3 ? 8 : 15);
}

/// Runs `machine.next()`, which is `lone`, and sets `overflowed` if it does.
static bool stepAndWatch(Machine &machine, const Lone &lone,
                         std::atomic<bool> &overflowed) {
  std::vector<Elements> operands;
  operands.reserve(lone.operands.size());
  for (Reg reg : lone.operands)
    operands.emplace_back(machine, reg);
  if (!machine.step())
    return false;
  Elements result(machine, lone.result);
  if (!isFloat(result.type().dtype) || result.hasExtreme())
    for (int64_t i = 0; i < result.size() && !overflowed; ++i)
      if (overflows(lone, operands, result, i))
        overflowed = true;
  return true;
}

Screened screen(const Program &program, std::span<const Operand> operands,
                RunOptions options, Shadow &shadow) {
  std::atomic<bool> hazard = false, extreme = false;
  std::vector<std::optional<Access>> accesses;
  for (const Instruction &instruction : program.code) {
    accesses.push_back(accessOf(program, instruction));
    extreme = extreme || hidesOverflow(program, instruction);
  }
  shadow.beginLaunch(program, operands);

  options.observe = [&](Machine &machine, int64_t point) {
    std::vector<Matrix> outputs;
    while (!machine.isPaused()) {
      const std::optional<Access> &access = accesses[machine.tell()];
      if (access && shadow.note(machine, *access, point))
        hazard = true;
      const Extent *extent = access && access->mode != Access::Read
                                 ? shadow.extentOf(access->operand)
                                 : nullptr;
      outputs.clear();
      if (extent && extent->isOutput)
        machine.forEachTouched(
            [&](int64_t, const Matrix &run) { outputs.push_back(run); });
      const std::optional<Lone> &lone = machine.next().lone;
      if (!(lone ? stepAndWatch(machine, *lone, extreme) : machine.step()))
        return false;
      for (const Matrix &run : outputs)
        if (hasExtreme(run, /*butMasks=*/true))
          extreme = true;
    }
    return true;
  };
  Expected<> outcome = run(program, operands, options);
  return {std::move(outcome), hazard, extreme};
}

} // namespace attile::interpreter
