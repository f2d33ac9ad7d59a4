add_executable(multi-head MultiHead.cpp)
target_link_libraries(multi-head PRIVATE attile)
add_test(NAME multi-head COMMAND multi-head)
