attile_layer(attile-opt-main MLIR
  SOURCES Main.cpp
  USES attile-lowering MLIROptLib MLIRTransforms LLVMRemarks)
add_executable(attile-opt $<TARGET_OBJECTS:attile-opt-main>)
target_link_libraries(attile-opt PRIVATE attile-opt-main)
