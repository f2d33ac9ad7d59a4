find_package(GTest REQUIRED)

# attile_unit_test(<name> [MLIR] SOURCES <file>... USES <target>...)
#
# Builds the GoogleTest program `<name>-test`, which CTest runs as `<name>` from the project's
# root.
function(attile_unit_test name)
  attile_layer(${name}-cases UNITY ${ARGN} GTest::gmock)
  add_executable(${name}-test $<TARGET_OBJECTS:${name}-cases>)
  target_link_libraries(${name}-test PRIVATE ${name}-cases GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}-test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "ATTILE_VERIFY=1;ATTILE_TUNING=")
endfunction()

add_subdirectory(simulator)
if(ATTILE_SANITIZE)
  add_subdirectory(fuzz)
endif()
file(GLOB suites CONFIGURE_DEPENDS unit/*/CMakeLists.txt)
foreach(suite IN LISTS suites)
  cmake_path(GET suite PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()

configure_file(lit/lit.site.cfg.py.in lit/lit.site.cfg.py @ONLY)
add_test(NAME ir-page-is-current WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
         COMMAND sh -c "python3 docs/ir.py '${LLVM_INSTALL_PREFIX}' | diff docs/ir.md -")
find_program(LIT lit HINTS ${PROJECT_SOURCE_DIR}/.venv/bin NO_CACHE)
add_test(NAME lit COMMAND ${LIT} -sv ${CMAKE_CURRENT_BINARY_DIR}/lit)
