// A builder for the integer arithmetic and control flow that passes insert.

#ifndef ATTILE_LOWERING_EMITTER_H
#define ATTILE_LOWERING_EMITTER_H

#include "dialect/Tile.h"

namespace attile::lowering {

/// Integers are signed, and results are folded as they are made. The right-hand
/// side of an operation may be a number, or a scalar that meets a tile.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  using Value = mlir::Value;
  using Values = llvm::SmallVector<Value>;
  using Predicate = mlir::arith::CmpIPredicate;

  struct Term {
    template <std::convertible_to<Value> T>
    Term(T given) : value(given) {}
    template <std::integral T>
    Term(T given) : number(given) {}
    Value value;
    int64_t number = 0;
  };

  /// Inserts before `op`, at its location.
  explicit Emitter(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  /// A constant scalar, or a tile full of it.
  Value integer(mlir::Type type, int64_t number);
  Value real(mlir::Type type, double number);
  Value zero(mlir::Type type);
  Value i32(int64_t number) { return integer(getI32Type(), number); }
  Value truth(bool value) { return integer(getI1Type(), value); }

  Value add(Value a, Term b) { return binary<mlir::arith::AddIOp>(a, b); }
  Value sub(Value a, Term b) { return binary<mlir::arith::SubIOp>(a, b); }
  Value mul(Value a, Term b) { return binary<mlir::arith::MulIOp>(a, b); }
  Value min(Value a, Term b) { return binary<mlir::arith::MinSIOp>(a, b); }
  Value max(Value a, Term b) { return binary<mlir::arith::MaxSIOp>(a, b); }
  /// For operands that are not negative.
  Value div(Value a, Term b) { return binary<mlir::arith::DivUIOp>(a, b); }
  Value rem(Value a, Term b) { return binary<mlir::arith::RemUIOp>(a, b); }
  Value both(Value a, Term b) { return binary<mlir::arith::AndIOp>(a, b); }
  Value either(Value a, Term b) { return binary<mlir::arith::OrIOp>(a, b); }
  Value differ(Value a, Term b) { return binary<mlir::arith::XOrIOp>(a, b); }
  Value negate(Value condition) { return differ(condition, 1); }

  Value compare(Predicate predicate, Value a, Term b) {
    return createOrFold<mlir::arith::CmpIOp>(predicate, a, like(a, b));
  }
  Value eq(Value a, Term b) { return compare(Predicate::eq, a, b); }
  Value lt(Value a, Term b) { return compare(Predicate::slt, a, b); }
  Value le(Value a, Term b) { return compare(Predicate::sle, a, b); }
  Value gt(Value a, Term b) { return compare(Predicate::sgt, a, b); }
  Value ge(Value a, Term b) { return compare(Predicate::sge, a, b); }
  /// Whether `0 <= index < extent`.
  Value within(Value index, Term extent) {
    return compare(Predicate::ult, index, extent);
  }
  Value select(Value condition, Value a, Term b) {
    return createOrFold<mlir::arith::SelectOp>(condition, a, like(a, b));
  }

  template <typename OpT>
  Value binary(Value a, Term b) {
    return createOrFold<OpT>(a, like(a, b));
  }

  /// `term` in the shape and layout of `model`. A number takes its type too.
  Value like(Value model, Term term);

  /// `if condition: then() else: otherwise()`, each giving values of `types`.
  Values branch(Value condition, mlir::TypeRange types,
                llvm::function_ref<Values()> then,
                llvm::function_ref<Values()> otherwise);
  void when(Value condition, llvm::function_ref<void()> then);

  /// `while test(state): state = step(state)`. `test` may replace the state
  /// with values of other types, which go to `step` and are the result.
  Values loop(mlir::ValueRange initial,
              llvm::function_ref<Value(Values &)> test,
              llvm::function_ref<Values(mlir::ValueRange)> step);

  /// `for i in range(from, to, by): state = step(i, state)`.
  Values count(Value from, Value to, Value by, mlir::ValueRange initial,
               llvm::function_ref<Values(Value, mlir::ValueRange)> step);
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_EMITTER_H
