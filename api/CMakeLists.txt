attile_layer(attile-compiler MLIR
  SOURCES Specialization.cpp
  USES attile-frontend attile-interpreter attile-lowering attile-nvptx attile-plan attile-runtime)

file(GLOB library CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.tile)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${library})
foreach(path IN LISTS library)
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  string(APPEND entries "{\"${name}\", R\"tile(${text})tile\"},\n")
endforeach()
file(CONFIGURE OUTPUT Library.inc CONTENT "@entries@" @ONLY)

add_library(attile SHARED
  Attention.cpp Binding.cpp BuildId.cpp Call.cpp Kernel.cpp Library.cpp Locks.cpp Memory.cpp Module.cpp Records.cpp
  Programs.cpp Report.cpp Tensor.cpp
  debug/Check.cpp debug/Debugger.cpp debug/Diff.cpp debug/Findings.cpp debug/Inspection.cpp
  debug/Printing.cpp debug/Replay.cpp debug/Rounding.cpp debug/SavedCall.cpp debug/Tensors.cpp)
target_include_directories(attile PRIVATE ${PROJECT_BINARY_DIR})
target_include_directories(attile PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}>)
target_compile_features(attile PUBLIC cxx_std_23)
target_compile_definitions(attile PRIVATE ATTILE_VERSION="${PROJECT_VERSION}")
target_link_libraries(attile PRIVATE attile-compiler)
# The build ID is part of each key of the cache.
target_link_options(attile PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/Exports.map LINKER:--build-id=sha1
  ${ATTILE_NO_UNDEFINED} LINKER:--as-needed LINKER:-Bsymbolic-functions)
attile_allow_unity(attile)
set_target_properties(attile PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/Exports.map)

# After `cmake --install`, a project says `find_package(attile)` and links `attile::attile`.
set_target_properties(attile PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS attile EXPORT attile LIBRARY DESTINATION lib COMPONENT product INCLUDES DESTINATION include/attile)
install(FILES Attention.h Attile.h Debugging.h Error.h Tensor.h Tuning.h DESTINATION include/attile/api COMPONENT product)
install(FILES ../runtime/Failure.h ../runtime/Processors.h ../runtime/Tensor.h DESTINATION include/attile/runtime COMPONENT product)
install(EXPORT attile NAMESPACE attile:: FILE attile-targets.cmake DESTINATION lib/cmake/attile COMPONENT product)
install(FILES ../cmake/attile-config.cmake DESTINATION lib/cmake/attile COMPONENT product)
