# A project of its own, whose program holds attention compiled ahead of time and links neither LLVM nor Python.
#
#   cmake -B build -DCMAKE_PREFIX_PATH=<where attile is installed> && cmake --build build && build/averages
cmake_minimum_required(VERSION 4.4)
project(averages CXX)

find_package(attile REQUIRED)
attile_add_library(attention ../attention.tile:forward
  ARGUMENTS q=zeros:1x256x2x64:bf16 k=zeros:1x256x2x64:bf16 v=zeros:1x256x2x64:bf16 scale=0.125
  VARIANTS causal=False causal=True)

# attile allocates nothing, so the program gets its memory from NVIDIA's driver.
find_path(CUDA_HEADERS cuda.h HINTS /usr/local/cuda/include REQUIRED)
find_library(CUDA_DRIVER libcuda.so.1 REQUIRED)

add_executable(averages Averages.cpp)
target_compile_features(averages PRIVATE cxx_std_23)
target_include_directories(averages SYSTEM PRIVATE ${CUDA_HEADERS})
target_link_libraries(averages PRIVATE attention ${CUDA_DRIVER})
