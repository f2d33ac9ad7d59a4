attile_layer(frontend-harness MLIR
  SOURCES Harness.cpp
  USES attile-frontend attile-plan GTest::gtest)

attile_unit_test(frontend
  SOURCES DiagnosticsTest.cpp PlanTest.cpp SourceTest.cpp
  USES frontend-harness)
