# A program that links this finds it when it opens the driver, because it has the driver's name.
add_library(mock-driver SHARED MockDriver.cpp)
target_include_directories(mock-driver PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(mock-driver PRIVATE simulator)
set_target_properties(mock-driver PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/mock-driver)

attile_unit_test(runtime SOURCES FilesTest.cpp GpuTest.cpp USES attile-runtime mock-driver)

# Where NVIDIA's header is at hand, the build holds Driver.h to it.
file(GLOB venv_headers ${PROJECT_SOURCE_DIR}/.venv/lib/*/site-packages/nvidia/cu13/include)
find_path(CUDA_HEADERS cuda.h HINTS ${venv_headers} /usr/local/cuda/include NO_DEFAULT_PATH)
if(CUDA_HEADERS)
  target_sources(runtime-cases PRIVATE DriverAbi.cpp)
  target_include_directories(runtime-cases SYSTEM PRIVATE ${CUDA_HEADERS})
endif()
