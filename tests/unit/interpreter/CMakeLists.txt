attile_layer(interpreter-harness MLIR
  SOURCES Harness.cpp
  USES attile-interpreter GTest::gmock MLIRParser)
find_package(OpenMP REQUIRED COMPONENTS CXX)
target_link_libraries(interpreter-harness PRIVATE ${OpenMP_CXX_LIBRARIES})

attile_unit_test(interpreter
  SOURCES
    ArithmeticTest.cpp
    ElementwiseTest.cpp
    MachineTest.cpp
    ScheduleTest.cpp
  USES interpreter-harness)
target_compile_options(interpreter-cases PRIVATE -O1)

attile_unit_test(mutation MLIR
  SOURCES MutationTest.cpp
  USES attile-frontend attile-lowering attile-plan interpreter-harness)
