attile_layer(attile-lowering MLIR UNITY
  SOURCES
    Description.cpp
    Emitter.cpp
    GridOrder.cpp
    Intervals.cpp
    Layouts.cpp
    Ordering.cpp
    PartitionBuffers.cpp
    PartitionExchange.cpp
    PartitionMemory.cpp
    PartitionReductions.cpp
    PartitionTiles.cpp
    Pipelines.cpp
    Renamings.cpp
    Rings.cpp
    Rotation.cpp
        Routes.cpp
    RowGathers.cpp

    ScalarCode.cpp
    SchedAllocate.cpp
    SchedOverlapDots.cpp
    SchedPartition.cpp
    SchedPrefetch.cpp
    SchedRotate.cpp
    SchedSplitRoles.cpp
    SchedTrail.cpp
    Skips.cpp
    Steps.cpp
    Team.cpp
    TileBoundLoops.cpp
    TileCheckBounds.cpp
    TileDecompose.cpp
    TileExpandHidden.cpp
    TileFindTrend.cpp
        TileFlattenLoads.cpp
    TileFuse.cpp
    TileGuardMasks.cpp
    TileSink.cpp
  USES attile-dialect MLIRPass MLIRTransforms)
attile_tablegen(attile-lowering Passes.td Passes.h.inc -gen-pass-decls -name Lowering)
