// What an observer reads of a paused machine: values, and accesses to memory.

#ifndef ATTILE_INTERPRETER_CHECKS_ELEMENTS_H
#define ATTILE_INTERPRETER_CHECKS_ELEMENTS_H

#include "interpreter/Machine.h"

namespace attile::interpreter {

/// The element at `data`.
double realAt(DType dtype, const std::byte *data);

/// Whether `matrix` holds a NaN, an infinity or, in a type that saturates, its
/// largest magnitude. With `butMasks`, -inf does not count.
bool hasExtreme(const Matrix &matrix, bool butMasks = false);

/// The value of a register, by row-major position. It does not change when the
/// machine goes on.
class Elements {
public:
  Elements(Machine &machine, Reg reg);

  const RegisterType &type() const { return *registerType; }
  int64_t size() const { return int64_t{type().rows} * type().columns; }
  const std::byte *at(int64_t position) const;
  double operator[](int64_t position) const {
    return realAt(type().dtype, at(position));
  }
  int64_t integer(int64_t position) const;
  bool hasExtreme() const;

private:
  const RegisterType *registerType;
  Tile tile;
  uint64_t scalar;
};

/// Whether `lone`, given `operands`, leaves the range of its type at
/// `position`. A float must have had finite operands, and not be at a pole.
bool overflows(const Lone &lone, std::span<const Elements> operands,
               const Elements &result, int64_t position);

struct Access {
  enum Mode : uint8_t { Read = 1, Store = 2, Add = 4 };
  Mode mode;
  /// The launch's operand that it touches.
  int operand;
  /// What is loaded or stored.
  Reg value;
};

std::optional<Access> accessOf(const Program &program,
                               const Instruction &instruction);

/// Which of the elements in the one row of `run` starts at `address`, if any.
std::optional<int> findIn(const Matrix &run, const std::byte *address);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_CHECKS_ELEMENTS_H
