attile_layer(attile-nvptx MLIR UNITY
  SOURCES
    Barriers.cpp
    Checks.cpp
    ControlFlow.cpp
    CpAsync.cpp
    Elementwise.cpp
    GlobalMemory.cpp
    IndexTiles.cpp
    Indexer.cpp
    Kernel.cpp
    Lanes.cpp
    Lines.cpp
    LongRuns.cpp
    Mma.cpp
    NarrowFloats.cpp
    Nvptx.cpp
    Reductions.cpp
    Shapes.cpp
    SharedMemory.cpp
    Softmax.cpp
    Thread.cpp
    Tma.cpp
    Wgmma.cpp
  USES attile-dialect attile-runtime LLVMNVPTXCodeGen LLVMNVPTXDesc LLVMNVPTXInfo)
