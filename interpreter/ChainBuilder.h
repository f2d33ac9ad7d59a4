// Fuses elementwise operations on one shape into an op::Chain.
//
// A type that is narrower than its lanes has three forms, each made only if it
// is needed: *raw* lanes as an operation leaves them, the *stored* elements
// that those round to, and the *exact* lanes that those widen to. So
// `x.to(bf16)` that only feeds a product is rounded once and never widened.

#ifndef ATTILE_INTERPRETER_CHAINBUILDER_H
#define ATTILE_INTERPRETER_CHAINBUILDER_H

#include "interpreter/Program.h"

#include <map>
#include <span>
#include <string_view>

namespace attile::interpreter {

/// The row of Elementwise.def that has this name.
std::optional<simd::Op> findElementwise(std::string_view name);

class ChainBuilder {
public:
  explicit ChainBuilder(const Program &program) : program(&program) {}

  /// Adds `result = op(operands)`. A scalar operand of a tile is repeated.
  void add(simd::Op op, Reg result, std::span<const Reg> operands);

  /// The chain that computes `outputs`, which are results that were added.
  op::Chain finish(const Regs &outputs);

private:
  /// Numbers a strip of data. Each becomes a slot in the end.
  using Node = int;
  static constexpr Node Missing = -1;

  struct Forms {
    Node raw = Missing;
    Node stored = Missing;
    Node exact = Missing;
  };

  DType dtypeOf(Reg reg) const { return program->types[reg].dtype; }
  Node apply(simd::Op op, bool wide, Node a, Node b = Missing,
             Node c = Missing);
  Node stored(Reg reg);
  Node exact(Reg reg);
  Node operand(Reg reg, simd::Domain domain);

  const Program *program;
  std::map<Reg, Forms> forms;
  Regs inputs;
  std::vector<op::Chain::Step> steps;
  Node nodes = 0;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHAINBUILDER_H
