attile_layer(attile-lowering MLIR
  SOURCES
    Emitter.cpp
    Intervals.cpp
    Pipelines.cpp
    Skips.cpp
    TileBoundLoops.cpp
    TileExpandHidden.cpp
    TileFindTrend.cpp
    TileFuse.cpp
    TileGuardMasks.cpp
  USES attile-dialect MLIRPass MLIRTransforms)
attile_tablegen(attile-lowering Passes.td Passes.h.inc -gen-pass-decls -name Lowering)
