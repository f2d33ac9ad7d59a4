attile_unit_test(api SOURCES KernelTest.cpp USES attile mock-driver)
