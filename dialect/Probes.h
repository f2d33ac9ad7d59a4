#ifndef ATTILE_DIALECT_PROBES_H
#define ATTILE_DIALECT_PROBES_H

#include "llvm/ADT/StringRef.h"

namespace attile::tile {

/// A `tile.print` that has this integer attribute is a *probe*: its values go
/// to whoever observes the interpreter, and nothing is printed.
constexpr llvm::StringRef ProbeAttribute = "tile.probe";

} // namespace attile::tile

#endif // ATTILE_DIALECT_PROBES_H
