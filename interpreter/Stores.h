// Writes to memory that other threads may be adding to.

#ifndef ATTILE_INTERPRETER_STORES_H
#define ATTILE_INTERPRETER_STORES_H

#include "interpreter/Tiles.h"

namespace attile::interpreter {

/// Writes `from` to `to`, or adds it there atomically.
void store(const Matrix &to, const Matrix &from, bool add);
void store(const TensorView &to, const TensorView &from, bool add);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_STORES_H
