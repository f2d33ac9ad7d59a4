// Gives SSA values their registers, appends instructions, and fuses elementwise
// operations. Decode.cpp says what every other operation becomes.

#ifndef ATTILE_INTERPRETER_PROGRAMBUILDER_H
#define ATTILE_INTERPRETER_PROGRAMBUILDER_H

#include "dialect/Sched.h"
#include "interpreter/ChainBuilder.h"
#include "interpreter/Interpreter.h"

#include "llvm/ADT/SetVector.h"

namespace attile::interpreter {

class ProgramBuilder {
public:
  Program program;
  /// The first thing that could not be decoded.
  std::optional<Failure> failure;
  /// The operation that instructions and failures are attributed to.
  mlir::Operation *current = nullptr;

  void refuse(const llvm::Twine &what);

  RegisterType describe(mlir::Value value);
  Reg define(mlir::Value value);
  /// A register that no value has.
  Reg allocate(const RegisterType &type);
  /// Gives each of `values` the register of its counterpart in `holders`.
  void share(mlir::ValueRange values, mlir::ValueRange holders);

  /// The registers that the next instruction reads and writes. A null value has
  /// NoReg.
  Reg in(mlir::Value value);
  Reg out(mlir::Value value);
  Reg in(Reg reg) { return reads.emplace_back(reg); }
  Reg out(Reg reg) { return writes.emplace_back(reg); }
  Regs ins(mlir::ValueRange values);
  Regs outs(mlir::ValueRange values);

  /// Appends an instruction, and returns its position.
  int emit(Operation operation);
  int here() const { return static_cast<int>(program.code.size()); }
  template <typename Op>
  Op &at(int position) {
    return std::get<Op>(program.code[position].operation);
  }

  /// If `op` is elementwise, adds it to the chain for its shape. That is
  /// emitted when something else needs one of its values, or by `finishChains`.
  bool defer(mlir::Operation *op);
  void finishChains();
  /// Chooses the operations of `launch` that `defer` emits at once.
  void keepApart(tile::LaunchOp launch, Apart which);

private:
  struct Pending {
    llvm::ArrayRef<int64_t> shape;
    ChainBuilder builder;
    llvm::SetVector<mlir::Operation *> ops;
  };

  void moveToRegisters(op::Chain &chain);
  void finish(Pending &chain);
  int append(Operation operation, Regs read, Regs written,
             mlir::Location location);

  llvm::DenseMap<mlir::Value, Reg> regs;
  std::vector<Pending> pending;
  Apart apart = Apart::None;
  /// The integers that indices are computed from.
  llvm::SetVector<mlir::Value> indexing;
  Regs reads, writes;
  /// For every chain on scalars.
  Regs temporaries;
};

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_PROGRAMBUILDER_H
