if(NOT SKBUILD AND EXISTS ${PROJECT_SOURCE_DIR}/.venv/bin/python)
  set(Python_EXECUTABLE ${PROJECT_SOURCE_DIR}/.venv/bin/python CACHE FILEPATH "")
endif()
find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(nanobind CONFIG QUIET)
endif()
if(NOT nanobind_FOUND)
  message(STATUS "No Python with nanobind, so no Python package; ./dev build provides both")
  return()
endif()

# The build folder holds a package that can be imported: the extension, and links to the sources.
set(package ${CMAKE_CURRENT_BINARY_DIR}/attile)
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/attile attile/*.py attile/*.pyi attile/py.typed)
file(MAKE_DIRECTORY ${package})
foreach(source IN LISTS sources)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/attile/${source} ${package}/${source} SYMBOLIC)
endforeach()

file(CREATE_LINK ${CMAKE_RUNTIME_OUTPUT_DIRECTORY} ${package}/bin SYMBOLIC)
# What an installer would write, so that pytest finds the plugin there too.
file(CONFIGURE OUTPUT attile.dist-info/METADATA CONTENT "Name: attile\nVersion: ${PROJECT_VERSION}\n")
file(CONFIGURE OUTPUT attile.dist-info/entry_points.txt
     CONTENT "[pytest11]\nattile.pytest_plugin = attile.pytest_plugin\n")

nanobind_add_module(attile-python NOMINSIZE NB_SUPPRESS_WARNINGS Converter.cpp Core.cpp Trace.cpp Xla.cpp)
# XLA's interface is all in headers, which jaxlib carries.
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('jaxlib').submodule_search_locations)"
  OUTPUT_VARIABLE jaxlib OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
target_include_directories(attile-python SYSTEM PRIVATE ${jaxlib}/include)
target_link_libraries(attile-python PRIVATE attile)
set_target_properties(attile-python PROPERTIES
  OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package} INSTALL_RPATH "$ORIGIN/lib")
if(SKBUILD)
  install(TARGETS attile-python LIBRARY DESTINATION . COMPONENT product)
  # Under its own name, so that attile and PyTorch share whichever copy is loaded first, and with it their threads.
  file(REAL_PATH ${OpenMP_gomp_LIBRARY} openmp)
  install(FILES ${openmp} DESTINATION lib RENAME libgomp.so.1 COMPONENT product)
endif()
