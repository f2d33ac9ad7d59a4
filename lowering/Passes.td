#ifndef ATTILE_LOWERING_PASSES_TD
#define ATTILE_LOWERING_PASSES_TD

include "mlir/Pass/PassBase.td"

class LaunchPass<string name, string what> : Pass<name, "::attile::tile::LaunchOp"> {
  let summary = what;
}

class SchedPass<string name, string what> : LaunchPass<name, what> {
  let dependentDialects = ["::attile::sched::SchedDialect"];
}

//===----------------------------------------------------------------------===//
// For every back end, in the order that they run
//===----------------------------------------------------------------------===//

def TileFusePass : LaunchPass<"tile-fuse",
  "Fold sums into dots, and scales and conversions into softmax steps; broadcast indices late">;

def TileFindTrendPass : LaunchPass<"tile-find-trend",
  "Note whether a grid's points differ in work, and which end is heavier">;

def TileBoundLoopsPass : LaunchPass<"tile-bound-loops",
  "Narrow each loop to its first and last iteration that is not skipped">;

def TileGuardTermsPass : LaunchPass<"tile-guard-terms",
  "Look up the terms of scores with no mask, in the tiles that need none">;

def TileGuardMasksPass : LaunchPass<"tile-guard-masks",
  "Apply a mask only to the tiles that it may change">;

def TileExpandHiddenPass : LaunchPass<"tile-expand-hidden",
  "Replace tile.hidden with scalar code on intervals">;

def TileSinkPass : LaunchPass<"tile-sink",
  "Move what only one branch needs into that branch">;

//===----------------------------------------------------------------------===//
// For GPUs, in the order that they run
//===----------------------------------------------------------------------===//

def Portable : Option<"portable", "portable", "bool", "false",
                      "Use neither a copy engine nor asynchronous dots">;

def TileFlattenLoadsPass : LaunchPass<"tile-flatten-loads",
  "Read as a matrix the tile of three axes that is reshaped to an operand">;

def TileDecomposePass : LaunchPass<"tile-decompose",
  "Rewrite what the hardware lacks in terms of what it has"> {
  let options = [Portable];
}

def TileCheckBoundsPass : LaunchPass<"tile-check-bounds",
  "Make the check of each access an assert, and fold slices into accesses">;

def SharedBytes : Option<"sharedBytes", "shared-bytes", "int64_t", "227 << 10",
                         "The shared memory of one block">;

def SchedPartitionPass : SchedPass<"sched-partition",
  "Give each tile a layout and each group its share; route tiles through rings"> {
  let options = [SharedBytes, Portable];
}

def SchedSplitRolesPass : SchedPass<"sched-split-roles",
  "Divide a grid's body among a scheduler, consumers, and the roles that supply them"> {
  let options = [Option<"cacheBytes", "cache-bytes", "int64_t", "32 << 20",
                        "How much the running blocks can share through L2">,
                 SharedBytes, Portable];
}

def SchedPrefetchPass : SchedPass<"sched-prefetch",
  "Where there is no producer, start each copy a step before it is needed">;

def SchedRotatePass : SchedPass<"sched-rotate",
  "Issue a loop's last dot with the first dot of its next step, under a turn"> {
  let options = [SharedBytes];
}

def SchedTrailPass : SchedPass<"sched-trail",
  "Delay by a step the dot that needs every group's part of an operand"> {
  let options = [SharedBytes];
}

def SchedPollPass : SchedPass<"sched-poll",
  "Test 32 of a loop's iterations at a time, and visit only those that are not skipped">;

def SchedOverlapDotsPass : SchedPass<"sched-overlap-dots",
  "Start dots early and wait for them late">;

def SchedAllocatePass : SchedPass<"sched-allocate",
  "Choose the depth and the place of each ring"> {
  let options = [SharedBytes, Portable,
                 Option<"maxSlots", "max-slots", "unsigned", "8", "Deepen no ring beyond this">];
}

#endif // ATTILE_LOWERING_PASSES_TD
