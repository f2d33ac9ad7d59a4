#include "lowering/Pipelines.h"

#include "lowering/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

std::optional<Target> lowering::findTarget(StringRef arch) {
  if (arch == "sm_90a")
    return Target{
        .arch = arch.str(), .sharedBytes = 227 << 10, .cacheBytes = 32 << 20};
  return std::nullopt;
}

static void addCleanup(OpPassManager &passes) {
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createCSEPass());
}

static void addOptimize(OpPassManager &passes) {
  addCleanup(passes);
  passes.addPass(createTileFusePass());
  passes.addPass(createTileFindTrendPass());
  passes.addPass(createTileBoundLoopsPass());
  passes.addPass(createTileGuardMasksPass());
  passes.addPass(createTileExpandHiddenPass());
  addCleanup(passes);
  passes.addPass(createControlFlowSinkPass());
}

static void addSchedule(OpPassManager &passes, const Target &target) {
  passes.addPass(createTileDecomposePass());
  passes.addPass(createTileCheckBoundsPass());
  addCleanup(passes);
  passes.addPass(createSchedPartitionPass({target.sharedBytes}));
  passes.addPass(createSchedSplitRolesPass({target.cacheBytes}));
  passes.addPass(createCSEPass());
  passes.addPass(createSchedRotatePass());
  passes.addPass(createSchedTrailPass());
  addCleanup(passes);
  passes.addPass(createSchedOverlapDotsPass());
  passes.addPass(createSchedAllocatePass({target.sharedBytes}));
}

/// The verifier runs after each pass if ATTILE_VERIFY is set, as in tests.
static LogicalResult run(tile::LaunchOp launch,
                         function_ref<void(OpPassManager &)> addPasses) {
  auto passes = PassManager::on<tile::LaunchOp>(launch.getContext());
  passes.enableVerifier(std::getenv("ATTILE_VERIFY") != nullptr);
  addPasses(passes);
  return passes.run(launch);
}

LogicalResult lowering::optimize(tile::LaunchOp launch) {
  return run(launch, addOptimize);
}

LogicalResult lowering::schedule(tile::LaunchOp launch, const Target &target) {
  return run(launch,
             [&](OpPassManager &passes) { addSchedule(passes, target); });
}

namespace generated {
#define GEN_PASS_REGISTRATION
#include "lowering/Passes.h.inc"
} // namespace generated

void lowering::registerPasses() {
  generated::registerLoweringPasses();
  auto onLaunches = [](StringRef name, StringRef summary, auto addPasses) {
    PassPipelineRegistration<>(name, summary, [=](OpPassManager &passes) {
      addPasses(passes.nest<tile::LaunchOp>());
    });
  };
  onLaunches("tile-optimize", "Prepare tile IR for any back end", addOptimize);
  onLaunches("tile-schedule", "Turn optimised tile IR into scheduled IR",
             [](OpPassManager &passes) {
               if (std::optional<Target> target = findTarget("sm_90a"))
                 addSchedule(passes, *target);
             });
}
