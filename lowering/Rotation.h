// A loop's step, cut into three parts that can be put in another order:
//
//   head    the first dot, with its waits and releases
//   middle  the elementwise work
//   tail    the last dot, which adds to a sum that the loop carries
//
// Rotated, a step is head(j), tail(j - 1), middle(j). The two dots are then
// issued together under a turn that passes round the groups, so that one
// group's middle runs while another has the tensor cores.
//
// A loop can be rotated if:
//  1. its step has two or more dots, none inside control flow;
//  2. neither the head nor the test that skips a step needs what is carried;
//  3. the tail's result is only carried;
//  4. the groups wait for nothing in it but copies;
//  5. the head's waits, and the tail's releases, stand next to their dots, and
//     so move with them. They need not if threads read the same buffer.

#ifndef ATTILE_LOWERING_ROTATION_H
#define ATTILE_LOWERING_ROTATION_H

#include "lowering/Steps.h"

namespace attile::lowering {

class Rotation {
public:
  using Values = Emitter::Values;

  static std::optional<Rotation> of(mlir::scf::ForOp loop);

  /// Between steps, the *state* is the loop's variables, with the tail's input
  /// in place of its sum, and then the tail's other inputs.
  llvm::SmallVector<mlir::Type> stateTypes() const;
  llvm::SmallVector<mlir::Type> headTypes() const;
  /// The state of a loop that ran no step, and so owes no tail.
  Values idleState(Emitter &emit) const;

  const Steps &steps() const { return sequence; }

  /// Emits a head under a turn, and gives its results. With a `state`, also
  /// emits the tail that it owes, and replaces it with the loop's variables.
  Values head(Emitter &emit, mlir::Value counter,
              Values *state = nullptr) const;
  /// Emits the tail that `state` owes, and gives the loop's variables.
  Values tail(Emitter &emit, mlir::ValueRange state) const;
  /// Emits the middle of the first step, and all the later steps.
  Values finish(Emitter &emit, mlir::Value first,
                mlir::ValueRange headed) const;
  /// The loop's variables, in a state that owes nothing.
  Values variables(mlir::ValueRange state) const;

  /// For a loop that stays as it is: has the groups take turns at the head, so
  /// that their middles do not coincide.
  void stagger() const;

  /// Whether the tail reads only buffers that its own step fills.
  bool isTailSelfContained() const;
  /// Gives a second slot to each ring that the tail holds while the producer
  /// must fill it again to reach the next step's other copies, or the converter
  /// to fill the head's, and a third, to copy into, if the head reads it too.
  /// If they do not fit, it changes nothing and returns false.
  bool deepenRings(int64_t sharedBytes) const;

private:
  Values middle(Emitter &emit, mlir::Value counter, mlir::ValueRange headed,
                mlir::ValueRange carried) const;
  void takeTurn(Emitter &emit, mlir::Operation *first,
                mlir::Operation *last) const;
  mlir::IRMapping emitTail(Emitter &emit, mlir::ValueRange state,
                           Values &carried) const;

  mutable mlir::scf::ForOp loop;
  Steps sequence;
  mutable sched::DotOp firstDot, lastDot;
  Excerpt headPart, tailPart;
  Values headResults, tailExtras;
  unsigned sumIndex = 0;
};

/// Emits the start of the turns of a role that has rotated loops.
void giveFirstTurn(sched::RoleOp role);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_ROTATION_H
