attile_unit_test(dialect MLIR SOURCES LayoutTest.cpp USES attile-dialect)
