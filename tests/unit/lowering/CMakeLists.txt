attile_unit_test(lowering MLIR SOURCES LayoutsTest.cpp USES attile-lowering)
