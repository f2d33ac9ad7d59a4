// How a tile of indices changes along one of its axes.

#ifndef ATTILE_LOWERING_SLOPES_H
#define ATTILE_LOWERING_SLOPES_H

#include "dialect/Tile.h"

namespace attile::lowering {

/// How much `index` grows at each step along `axis`, if that is one number and
/// comes of adding counts.
std::optional<int> slopeOf(mlir::Value index, size_t axis, int depth = 8);

} // namespace attile::lowering

#endif // ATTILE_LOWERING_SLOPES_H
