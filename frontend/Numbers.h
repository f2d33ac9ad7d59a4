// Arithmetic on scalars and tiles: promotion, conversion and broadcasting.
//
// An operation happens at the latest stage among its operands. So literals
// fold, and what needs only host scalars is computed on the host, even where a
// grid asks for it.

#ifndef ATTILE_FRONTEND_NUMBERS_H
#define ATTILE_FRONTEND_NUMBERS_H

#include "frontend/Emitter.h"

namespace attile::frontend {

/// An operator or an elementwise function: a row of Elementwise.cpp's table.
struct Elementwise {
  enum class Kind : uint8_t {
    Ring,     ///< Counts bools as ints, and its low bits need no higher ones.
    Ordered,  ///< Counts bools as ints.
    Bits,     ///< Takes no floats.
    Quotient, ///< Counts everything as a float.
    Function, ///< The same, and computes in at least f32.
    Compare,  ///< Gives a bool.
  };
  struct OnIntegers {
    StringRef operation;
    int64_t (*fold)(int64_t, int64_t) = nullptr;
    Interval (*bounds)(Interval, Interval) = nullptr;
    /// A right operand that changes nothing.
    std::optional<int64_t> identity;
    mlir::arith::CmpIPredicate predicate{};
  };
  struct OnFloats {
    StringRef operation;
    double (*fold)(double, double) = nullptr;
    mlir::arith::CmpFPredicate predicate{};
  };

  /// The operator's symbol, or the function's name. One that starts with a dot
  /// is only for other rows to use.
  StringRef name;
  unsigned arity;
  Kind kind;
  OnIntegers integers;
  OnFloats floats;
  /// If set, the operation is this combination of others.
  Number (*define)(Emitter &, ArrayRef<Number>) = nullptr;
};

ArrayRef<Elementwise> elementwiseOperations();

/// Applies the row called `name`, which must exist.
Number apply(Emitter &e, StringRef name, ArrayRef<Number> operands);
inline Number apply(Emitter &e, StringRef name, const Number &a,
                    const Number &b) {
  return apply(e, name, {a, b});
}
Number where(Emitter &e, const Number &condition, const Number &a,
             const Number &b);
/// Whether `number` is not zero.
Number truth(Emitter &e, const Number &number);
Number isWithin(Emitter &e, const Number &number, Interval interval);

/// The type in which some numbers meet.
struct Promoted {
  Element type;
  bool weak;
};
Promoted promote(Emitter &e, ArrayRef<Number> numbers);

/// `.to(type)`: integers wrap, and floats saturate into integers. In the host
/// part, the result is only a bool, an int or a float.
Number convert(Emitter &e, const Number &number, Element type);
/// The same, but an integer too large for `type` becomes the nearest that fits.
Number saturate(Emitter &e, const Number &number, Element type);
/// `bool(x)`, `int(x)` or `float(x)`, for `Bool`, `I64` or `F64`.
Number convertWeakly(Emitter &e, const Number &number, Element type);

Shape broadcastShape(Emitter &e, ArrayRef<Number> numbers);
Number broadcast(Emitter &e, const Number &number, ArrayRef<int64_t> shape);
Number reshape(Emitter &e, const Number &number, ArrayRef<int64_t> shape);
/// Moves the elements of `number`, and its validity with them. `move` takes a
/// value and the type that its result must have.
Number
moveElements(Emitter &e, const Number &number, ArrayRef<int64_t> shape,
             llvm::function_ref<mlir::Value(mlir::Value, mlir::Type)> move);

/// Where `number` is valid as an index.
Number validityOf(const Number &number);
/// `number.only(condition)`.
Number only(Emitter &e, const Number &number, const Number &condition);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_NUMBERS_H
