#include "api/debug/Rounding.h"

#include "api/Memory.h"

namespace attile::debug {

using namespace interpreter;

/// Two units in the last place. f32 has 256, for sums in another order.
static double errorOf(DType dtype) {
  switch (dtype) {
  case DType::F8E5M2:
    return 0x1p-1;
  case DType::F8E4M3:
    return 0x1p-2;
  case DType::BF16:
    return 0x1p-6;
  case DType::F16:
    return 0x1p-9;
  default:
    return 0x1p-15;
  }
}

/// Calls `flow(to, from)` for each register that `instruction` computes from
/// another, and `round(reg, dtype)` for each that it rounds.
template <typename Flow, typename Round>
static void forEachFlow(const Program &program, const Instruction &instruction,
                        Flow flow, Round round) {
  Regs from = instruction.reads, to = instruction.writes;
  const Operation *operation = &instruction.operation;
  if (const auto *move = std::get_if<op::Move>(operation)) {
    for (size_t i = 0; i < move->to.size(); ++i)
      flow(move->to[i], move->from[i]);
    return;
  }
  if (const auto *step = std::get_if<op::SoftmaxStep>(operation)) {
    round(step->weights, program.types[step->weights].dtype);
    if (step->acc != NoReg)
      flow(step->newAcc, step->acc);
    std::erase(from, step->acc);
  } else if (const auto *chain = std::get_if<op::Chain>(operation)) {
    from = chain->inputs, to = chain->outputs;
    for (Reg reg : to)
      round(reg, program.types[reg].dtype);
  } else if (const auto *dot = std::get_if<op::Dot>(operation)) {
    // Tensor cores keep fewer bits, and a GPU's `tanh` of their results has 11.
    if (dot->tf32 || program.types[dot->a].dtype != DType::F32)
      round(dot->result, DType::F16);
  }
  // `reads` and `writes` lack the scalars.
  std::visit(
      [&](const auto &each) {
        if constexpr (requires { each.source; })
          from = {each.source}, to = {each.result};
      },
      *operation);
  for (Reg result : to)
    for (Reg source : from)
      flow(result, source);
}

Rounding::Rounding(const Replay &replay) {
  for (std::size_t index = 0; index < replay.launches(); ++index) {
    const Program &program =
        *orRaise(replay.base().code->program(index, {}, {}, Apart::All));
    std::vector<Operand> operands = replay.operandsOf(replay.base(), index);
    std::vector<double> &errors =
        registers.emplace_back(program.types.size(), errorOf(DType::F32));
    bool changed = true;
    auto widen = [&](double &error, double least) {
      changed |= error < least;
      error = std::max(error, least);
    };
    while (std::exchange(changed, false))
      for (const Instruction &instruction : program.code) {
        forEachFlow(
            program, instruction,
            [&](Reg to, Reg from) { widen(errors[to], errors[from]); },
            [&](Reg reg, DType dtype) { widen(errors[reg], errorOf(dtype)); });
        std::optional<Access> access = accessOf(program, instruction);
        for (const Named &named : replay.tensors()) {
          if (!access ||
              !boundsOf(named.tensor)
                   .holds(std::get<TensorView>(operands[access->operand])))
            continue;
          double &memory = tensors[named.name], &value = errors[access->value];
          if (access->mode == Access::Read)
            widen(value, memory);
          else
            widen(memory, value);
        }
      }
  }
}

double Rounding::ofTensor(const std::string &name) const {
  auto found = tensors.find(name);
  return found == tensors.end() ? 0 : found->second;
}

} // namespace attile::debug
