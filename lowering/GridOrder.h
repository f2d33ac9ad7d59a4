// The order in which blocks take a grid's points.

#ifndef ATTILE_LOWERING_GRIDORDER_H
#define ATTILE_LOWERING_GRIDORDER_H

#include "lowering/Emitter.h"

namespace attile::lowering {

/// The last axis is the *sweep*, and the others together are the *outer* index.
/// Points usually go in row-major order. But if the sweep has a heavy end, or a
/// tile is the same for every outer index, several outer indices are swept side
/// by side, from the heavy end: as many as keep in the cache the tensors that
/// they read all through their sweep. If only a sweep's start is heavy, all the
/// starts go before anything else.
class GridOrder {
public:
  /// Emits what is the same for every point.
  GridOrder(Emitter &emit, tile::GridOp grid, int64_t cacheBytes);

  mlir::Value total() const { return points; }
  /// Whether fewer points go side by side than a few for each block.
  mlir::Value isCoarse(Emitter &emit) const;
  /// The grid's indices at the point that is taken `number`th.
  Emitter::Values indicesOf(Emitter &emit, mlir::Value number) const;

private:
  /// The outer index and the sweep's, if sweeps have `length` points.
  std::pair<mlir::Value, mlir::Value> placeOf(Emitter &emit, mlir::Value number,
                                              mlir::Value length) const;

  Emitter::Values extents;
  bool fromEnd = false, startsFirst = false;
  mlir::Value outer;
  mlir::Value points;
  /// How many outer indices go side by side; null for one.
  mlir::Value section;
};

} // namespace attile::lowering

#endif // ATTILE_LOWERING_GRIDORDER_H
