// What passes need to emit a loop's steps again, with their parts reordered.

#ifndef ATTILE_LOWERING_STEPS_H
#define ATTILE_LOWERING_STEPS_H

#include "dialect/Layout.h"
#include "lowering/Emitter.h"
#include "lowering/Skips.h"

#include "mlir/IR/IRMapping.h"

namespace attile::lowering {

/// Some operations that can be emitted again elsewhere, with the cheap
/// operations that feed them. What else they need from `scope` is an input.
class Excerpt {
public:
  Excerpt() = default;
  Excerpt(llvm::ArrayRef<mlir::Operation *> roots, mlir::Operation *scope,
          llvm::function_ref<bool(mlir::Operation *)> isCheap);

  llvm::ArrayRef<mlir::Value> inputs() const { return needs.getArrayRef(); }
  llvm::ArrayRef<mlir::Operation *> operations() const {
    return ops.getArrayRef();
  }
  bool needsOnly(mlir::Value input) const {
    return needs.size() == needs.count(input);
  }
  void emitWith(Emitter &emit, mlir::IRMapping &values) const;

private:
  llvm::SetVector<mlir::Operation *> ops;
  llvm::SetVector<mlir::Value> needs;
};

template <typename OpT>
bool contains(mlir::Operation *op) {
  return op->walk([](OpT) { return mlir::WalkResult::interrupt(); })
      .wasInterrupted();
}

/// Whether `op` is pure and gives a scalar or a window.
bool isCheapScalar(mlir::Operation *op);

/// A dot, with the waits just before it and its wait and releases just after.
llvm::SmallVector<mlir::Operation *> withProtocol(sched::DotOp dot);

bool reads(sched::DotOp dot, mlir::Value ring);

/// Whether an earlier step of a loop that has been unrolled used the same ring.
/// The copy that `wait` is for may then need any release of that step.
bool isOfALaterLap(sched::WaitOp wait);

/// Moves `ops`, and the pure code that they need, to before `limit` in their
/// block. If they need anything else from there on, nothing moves.
void moveUp(llvm::ArrayRef<mlir::Operation *> ops, mlir::Operation *limit);

/// A loop as the sequence of its *steps*: the iterations that are not skipped.
class Steps {
public:
  using Values = Emitter::Values;

  /// Nothing if whether a step is skipped depends on what the loop carries.
  static std::optional<Steps> of(mlir::scf::ForOp loop);

  /// The work of one step.
  mlir::Block *block() const { return work; }
  /// Whether a step has a dot inside control flow.
  bool hasNestedDots() const;
  /// What a step gives the loop to carry.
  const Values &results() const { return carried; }

  /// The counter at the first step, and whether there is one.
  mlir::Value first(Emitter &emit) const {
    return from(emit, loop.getLowerBound());
  }
  mlir::Value exists(Emitter &emit, mlir::Value counter) const;

  /// Whether the iteration at `counter` is a step, if some may not be.
  mlir::Value isLive(Emitter &emit, mlir::Value counter) const;
  /// The counter at the first step from `counter` on.
  mlir::Value from(Emitter &emit, mlir::Value counter) const;

  /// Emits what comes before a step's own block.
  mlir::IRMapping begin(Emitter &emit, mlir::Value counter,
                        mlir::ValueRange variables) const;

  /// `state = step(counter, state)` for each step after the one at `counter`.
  Values
  after(Emitter &emit, mlir::Value counter, mlir::ValueRange initial,
        llvm::function_ref<Values(mlir::Value, mlir::ValueRange)> step) const;

private:
  mutable mlir::scf::ForOp loop;
  mlir::Block *work = nullptr;
  Values carried;
  /// Null if no iteration is skipped.
  mlir::Value condition;
  bool skipsWhen = true;
  Excerpt test;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_STEPS_H
