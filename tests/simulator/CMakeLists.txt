attile_layer(simulator UNITY SOURCES Arithmetic.cpp Matrices.cpp Memory.cpp Parse.cpp Run.cpp)
target_compile_options(simulator PRIVATE -O3)
