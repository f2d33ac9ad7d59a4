// Evaluates a tile's expression on intervals, in scalar code.
//
// For `cols.index[None, :] <= rows.index[:, None]`, with rows 128 to 255 and
// columns 256 to 383, the left side lies in [256, 383] and the right in
// [128, 255]. The comparison is true everywhere if 383 <= 128, and somewhere
// only if 256 <= 255. So it lies in [false, false], and no tile was built.

#ifndef ATTILE_LOWERING_INTERVALS_H
#define ATTILE_LOWERING_INTERVALS_H

#include "lowering/Emitter.h"

namespace attile::lowering {

/// Scalars that bound every element of a value, inclusively. For a predicate,
/// `low` says "all" and `high` says "some, perhaps".
struct Interval {
  mlir::Value low;
  mlir::Value high;
  /// Both bounds fit a signed integer of this many bits.
  unsigned bits = 0;

  bool isPoint() const { return low == high; }
};

/// Whether every element of its result is one of its operand's.
bool onlyRearranges(mlir::Operation *op);

/// The operands of a signed inequality: the smaller, and then the larger.
std::optional<std::pair<mlir::Value, mlir::Value>>
sidesOf(mlir::arith::CmpIOp op);

/// Whether every iteration loads this scalar, and would find the same before
/// the loop.
bool isRepeatable(tile::LoadOp load, mlir::scf::ForOp loop);

class Intervals {
public:
  /// Code goes where `emit` inserts, and scalars are exact points.
  explicit Intervals(Emitter &emit) : emit(emit) {}

  /// Code goes before `loop`, and covers its iterations `first` to `last`.
  Intervals(Emitter &emit, mlir::scf::ForOp loop, mlir::Value first,
            mlir::Value last);

  /// `value` is an integer or a predicate, as a scalar or a tile.
  Interval of(mlir::Value value);

private:
  Interval evaluate(mlir::Value value);
  Interval evaluateExactly(mlir::Operation *op);
  Interval lookUp(tile::GatherOp gather);
  Interval evaluatePredicate(mlir::Operation *op);
  Interval evaluateInteger(mlir::Operation *op);
  Interval compare(mlir::arith::CmpIOp op);
  Interval calculate(mlir::Operation *op);
  Interval divide(mlir::Operation *op);
  Interval narrow(Interval wide, mlir::Type type);
  Interval orAnything(mlir::Value holds, Interval bounds);
  Interval anything(mlir::Type type);
  bool mayBeLoose(mlir::Operation *op) const;

  Emitter &emit;
  mlir::scf::ForOp loop;
  llvm::DenseMap<mlir::Value, Interval> known;
  /// Values whose bounds may be wider than those that the front end knew.
  /// Arithmetic on such bounds can wrap, even if that on the values cannot.
  llvm::DenseSet<mlir::Value> loose;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_INTERVALS_H
