attile_unit_test(api SOURCES AttentionTest.cpp KernelTest.cpp USES attile mock-driver)
