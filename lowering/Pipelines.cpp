#include "lowering/Pipelines.h"

#include "lowering/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace attile;
using namespace attile::lowering;

std::optional<Target> lowering::findTarget(StringRef arch) {
  static const std::array<Target, 6> targets{{
      {"sm_80", 163 << 10, 24 << 20},
      {"sm_86", 99 << 10, 4 << 20},
      {"sm_89", 99 << 10, 32 << 20},
      {"sm_90a", 227 << 10, 32 << 20, /*portable=*/false},
      {"sm_100", 227 << 10, 64 << 20},
      {"sm_120", 99 << 10, 32 << 20},
  }};
  auto [name, options] = arch.split(':');
  const auto *found = std::ranges::find(targets, name, &Target::arch);
  if (found == targets.end())
    return std::nullopt;
  Target target = *found;
  for (StringRef option; !options.empty();) {
    std::tie(option, options) = options.split(':');
    auto [key, text] = option.split('=');
    uint16_t value = 0;
    if (text.getAsInteger(10, value))
      return std::nullopt;
    if (key == "slots" && value > 0)
      target.maxSlots = value;
    else if (key == "cache" && value > 0)
      target.cacheBytes = int64_t{value} << 20;
    else if (key == "rotate" && value <= 1)
      target.rotates = value == 1;
    else
      return std::nullopt;
  }
  return target;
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
  passes.addPass(createTileGuardTermsPass());
  passes.addPass(createTileGuardMasksPass());
  passes.addPass(createTileExpandHiddenPass());
  addCleanup(passes);
  passes.addPass(createTileSinkPass());
}

static void addSchedule(OpPassManager &passes, const Target &target) {
  passes.addPass(createTileFlattenLoadsPass());
  passes.addPass(createTileDecomposePass({target.portable}));
  passes.addPass(createTileCheckBoundsPass());
  addCleanup(passes);
  passes.addPass(
      createSchedPartitionPass({target.sharedBytes, target.portable}));
  passes.addPass(createSchedSplitRolesPass(
      {target.cacheBytes, target.sharedBytes, target.portable}));
  passes.addPass(createCSEPass());
  if (target.portable) {
    passes.addPass(createSchedPrefetchPass());
    addCleanup(passes);
  } else {
    if (target.rotates)
      passes.addPass(createSchedRotatePass({target.sharedBytes}));
    passes.addPass(createSchedTrailPass({target.sharedBytes}));
    passes.addPass(createSchedPollPass());
    addCleanup(passes);
    passes.addPass(createSchedOverlapDotsPass());
  }
  passes.addPass(createSchedAllocatePass(
      {target.sharedBytes, target.portable, target.maxSlots}));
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
