find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)

attile_layer(attile-simd
  SOURCES simd/Products.cpp simd/Scalars.cpp simd/Shuffles.cpp simd/Softmax.cpp simd/Strips.cpp
  USES attile-runtime hwy::hwy)
# Contraction is off so that each operation rounds; fused multiply-adds are spelt out.
target_compile_options(attile-simd PRIVATE
  -O3 -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math -fno-strict-aliasing)
# Highway's NEON types have this extension in their signature, so std::array must have it too.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  target_compile_options(attile-simd PRIVATE -march=armv8-a+crypto)
endif()
# Arrays of vectors need a size that is known, which rules out SVE.
target_compile_definitions(attile-simd PUBLIC
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")

attile_layer(attile-machine UNITY
  SOURCES
    Arithmetic.cpp
    Chain.cpp
    ChainBuilder.cpp
    Dot.cpp
    Gathers.cpp
    Grid.cpp
    Interpreter.cpp
    Liveness.cpp
    Machine.cpp
    Memory.cpp
    PackedOperands.cpp
    Printing.cpp
    Shapes.cpp
    Stores.cpp
    Tiles.cpp
    checks/Elements.cpp
    checks/Origins.cpp
    checks/Screen.cpp
    checks/Shadow.cpp
    schedule/Barrier.cpp
    schedule/Block.cpp
    schedule/Roles.cpp
    schedule/SharedMemory.cpp
  USES attile-runtime attile-simd)
target_link_libraries(attile-machine PRIVATE OpenMP::OpenMP_CXX)
# Vectorising copies of a few fields would undo the care that Matrix takes.
target_compile_options(attile-machine PRIVATE -fno-strict-aliasing -fno-tree-slp-vectorize)

attile_layer(attile-interpreter MLIR UNITY
  SOURCES Decode.cpp ProgramBuilder.cpp
  USES attile-dialect attile-machine)
