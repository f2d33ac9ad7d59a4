// Matrix products of tiles.

#ifndef ATTILE_INTERPRETER_DOT_H
#define ATTILE_INTERPRETER_DOT_H

#include "interpreter/Tiles.h"

namespace attile::interpreter {

/// Where up to two of an instruction's operands were the last time that it ran.
using Trail = std::array<const std::byte *, 2>;

/// Guesses that `memory`, which is a caller's, moves on as it did from `last`,
/// and leaves it to the next product to fetch it.
void expectNext(const Matrix &memory, const std::byte *&last,
                simd::Errands &errands);

/// Sets `out`, which is dense and padded, to `a @ b`; or adds that to it.
void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              bool add, Trail &trail, simd::Errands &errands);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_DOT_H
