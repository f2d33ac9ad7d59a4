// Fuses elementwise operations on one shape into an op::Chain.
//
// A type that is narrower than its lanes has three forms, each made only if it
// is needed: *raw* lanes as an operation leaves them, the *stored* elements
// that those round to, and the *exact* lanes that those widen to. So
// `x.to(bf16)` that only feeds a product is rounded once and never widened.
// Likewise an i64 may have its 32-bit halves, so that the high word of a
// product takes no 64-bit lanes. Steps that nothing needs are dropped in the
// end.
//
// A long computation on a row and a column alone, such as a hash of two
// indices, becomes a chain of its own, which can skip the indices that repeat.

#ifndef ATTILE_INTERPRETER_CHAINBUILDER_H
#define ATTILE_INTERPRETER_CHAINBUILDER_H

#include "interpreter/Program.h"

#include <map>
#include <set>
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

  /// The chains that, run in order, compute `outputs`, which are results that
  /// were added.
  std::vector<op::Chain> finish(const Regs &outputs);

private:
  /// Numbers a strip of data. Each becomes a slot in the end.
  using Node = int;
  static constexpr Node Missing = -1;

  struct Forms {
    Node raw = Missing;
    Node stored = Missing;
    Node exact = Missing;
  };

  /// The words of an i64, where they are cheap.
  struct Halves {
    Node low = Missing;
    Node high = Missing;
    bool isHighZero = false;
  };

  struct Added {
    simd::Op op;
    Reg result;
    Regs operands;
  };

  DType dtypeOf(Reg reg) const { return program->types[reg].dtype; }
  Node apply(simd::Op op, bool wide, Node a, Node b = Missing,
             Node c = Missing);
  Node stored(Reg reg);
  Node exact(Reg reg);
  Node operand(Reg reg, simd::Domain domain);
  Halves halvesOf(Reg reg);
  Halves halvesOf(simd::Op op, std::span<const Reg> operands);
  bool isOnlyStored(Reg reg) const;

  /// The results that belong to a long computation on lines, if there is one.
  std::set<Reg> findLongPart() const;
  op::Chain fuse(const Regs &outputs);

  const Program *program;
  std::map<Reg, Forms> forms;
  std::map<Reg, Halves> halves;
  std::vector<Added> added;
  Regs inputs;
  std::vector<op::Chain::Step> steps;
  Node nodes = 0;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHAINBUILDER_H
