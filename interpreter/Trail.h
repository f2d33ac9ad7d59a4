// Guesses what memory an instruction will touch from what it has touched.

#ifndef ATTILE_INTERPRETER_TRAIL_H
#define ATTILE_INTERPRETER_TRAIL_H

#include "interpreter/Tiles.h"

#include <cstdlib>

namespace attile::interpreter {

class Trail {
public:
  /// For the steps of a loop, which jump back when it starts again: takes where
  /// an operand is now, and gives the last distance that it moved twice in a
  /// row, or 0.
  ptrdiff_t stepAfter(const std::byte *data) {
    ptrdiff_t now = moveTo(data);
    if (now == std::exchange(lastMove, now))
      stride = now;
    return now == 0 ? 0 : stride;
  }

  /// For the matrices of a tensor, which are each visited for a while: gives
  /// the shorter of the last two moves if this is a new one, or else 0.
  ptrdiff_t matrixAfter(const std::byte *data) {
    ptrdiff_t now = moveTo(data);
    if (now == 0)
      return 0;
    ptrdiff_t before = std::exchange(lastMove, now);
    return stride =
               before != 0 && std::abs(before) < std::abs(now) ? before : now;
  }

  bool hasGuess() const { return stride != 0; }

private:
  ptrdiff_t moveTo(const std::byte *data) {
    auto now = reinterpret_cast<intptr_t>(data);
    intptr_t before = std::exchange(last, now);
    return before == 0 ? 0 : now - before;
  }

  intptr_t last = 0;
  ptrdiff_t lastMove = 0, stride = 0;
};

/// For up to two of an instruction's operands.
using Trails = std::array<Trail, 2>;

/// `memory`, `distance` bytes on. That may be anywhere, and is only to be
/// fetched.
inline Matrix movedBy(ptrdiff_t distance, Matrix memory) {
  memory.data = reinterpret_cast<std::byte *>(
      reinterpret_cast<intptr_t>(memory.data) + distance);
  return memory;
}

inline void addErrand(simd::Errands &errands, const Matrix &memory,
                      bool backward = false) {
  Matrix rows = memory.hasDenseRows() ? memory : memory.transposed();
  if (rows.hasDenseRows())
    errands.add(rows.data, rows.asRows().pitch, rows.rows,
                ptrdiff_t{rows.columns} * sizeOf(rows.dtype), backward);
}

/// Leaves it to the next product to fetch what follows `memory`, a caller's.
inline void expectNext(const Matrix &memory, Trail &trail,
                       simd::Errands &errands) {
  if (memory.rows > 1 && memory.columns > 1)
    if (ptrdiff_t step = trail.stepAfter(memory.data))
      addErrand(errands, movedBy(step, memory), step < 0);
}

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_TRAIL_H
