// The two pipelines between the front end and the back ends.

#ifndef ATTILE_LOWERING_PIPELINES_H
#define ATTILE_LOWERING_PIPELINES_H

#include "dialect/Tile.h"

#include <string>
#include <vector>

namespace attile::lowering {

/// What the lowering must know about a GPU.
struct Target {
  std::string arch;
  int64_t sharedBytes = 0;
  /// How much data the running blocks can share through the L2 cache.
  int64_t cacheBytes = 0;
  /// Whether the code may use only what every GPU since Ampere has.
  bool portable = true;
  /// How deep a ring is made, unless it needs more; and whether loops rotate.
  unsigned maxSlots = 8;
  bool rotates = true;
};

/// The target called `arch`, such as "sm_90a", if there is one. Options may
/// follow, as in "sm_90a:slots=2:cache=16:rotate=0".
std::optional<Target> findTarget(llvm::StringRef arch);

/// Prepares tile IR for any back end: simplifies it, fuses products with their
/// sums, and turns predicates into loop bounds and scalar tests.
mlir::LogicalResult optimize(tile::LaunchOp launch);

/// Turns optimised tile IR into scheduled IR. Errors are diagnostics, and each
/// slower route that it takes is a remark.
mlir::LogicalResult schedule(tile::LaunchOp launch, const Target &target);

/// A line for each role and each ring of a scheduled launch.
std::string describe(tile::LaunchOp launch);

/// Makes every pass, and both pipelines, available to `attile-opt`.
void registerPasses();

} // namespace attile::lowering

#endif // ATTILE_LOWERING_PIPELINES_H
