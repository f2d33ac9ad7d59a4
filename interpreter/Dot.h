// Matrix products of tiles.

#ifndef ATTILE_INTERPRETER_DOT_H
#define ATTILE_INTERPRETER_DOT_H

#include "interpreter/Tiles.h"

namespace attile::interpreter {

/// Where a product's two operands were the last time that it ran.
using Trail = std::array<const std::byte *, 2>;

/// Sets `out`, which is dense and padded, to `a @ b`; or adds that to it.
void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              bool add, Trail &trail);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_DOT_H
