// Matrix products of tiles.

#ifndef ATTILE_INTERPRETER_DOT_H
#define ATTILE_INTERPRETER_DOT_H

#include "interpreter/Trail.h"

namespace attile::interpreter {

/// Sets `out`, which is dense and padded, to `a @ b`; or adds that to it.
void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              bool add, Trails &trails, simd::Errands &errands);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_DOT_H
