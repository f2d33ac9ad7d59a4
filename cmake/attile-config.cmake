# find_package(attile) gives attile::attile, the compiler; attile::runtime, which runs compiled libraries;
# attile::command; and this function.
include(${CMAKE_CURRENT_LIST_DIR}/attile-targets.cmake)

# attile_add_library(<name> <file.tile:kernel> [ARGUMENTS <NAME=VALUE>...] [VARIANTS <"NAME=VALUE ...">...]
#                    [ARCHITECTURES <sm_90a>...] [ASSEMBLE])
#
# Compiles a kernel into the static library <name>, whose header is <name>.h. Paths start from the current source
# folder. The options are those of `attile compile --emit library`.
function(attile_add_library name kernel)
  cmake_parse_arguments(PARSE_ARGV 2 own "ASSEMBLE" "" "ARGUMENTS;VARIANTS;ARCHITECTURES")
  if(own_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "attile_add_library does not take ${own_UNPARSED_ARGUMENTS}")
  endif()
  list(TRANSFORM own_VARIANTS PREPEND --variant=)
  if(own_ARCHITECTURES)
    list(JOIN own_ARCHITECTURES , architectures)
    list(APPEND own_ARGUMENTS --arch=${architectures})
  endif()
  if(own_ASSEMBLE)
    list(APPEND own_ARGUMENTS --assemble)
  endif()

  # A file may import any that lies beside it, and an argument may name a function in another.
  set(sources)
  string(REGEX MATCHALL "=[^=;]+\\.tile" files "=${kernel};${own_ARGUMENTS};${own_VARIANTS}")
  foreach(file IN LISTS files)
    string(SUBSTRING "${file}" 1 -1 file)
    cmake_path(ABSOLUTE_PATH file)
    cmake_path(GET file PARENT_PATH folder)
    file(GLOB beside CONFIGURE_DEPENDS "${folder}/*.tile")
    list(APPEND sources ${beside})
  endforeach()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${name}.attile)
  file(MAKE_DIRECTORY ${folder})
  add_custom_command(
    OUTPUT ${folder}/${name}.c ${folder}/${name}.h
    COMMAND attile::command compile ${kernel} ${own_ARGUMENTS} ${own_VARIANTS} --emit library -o ${folder}/${name}.c
    DEPENDS ${sources} attile::command
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    VERBATIM)
  if(NOT CMAKE_C_COMPILER_LOADED)
    set_source_files_properties(${folder}/${name}.c PROPERTIES LANGUAGE CXX)
  endif()
  add_library(${name} STATIC ${folder}/${name}.c)
  target_include_directories(${name} PUBLIC ${folder})
  target_link_libraries(${name} PUBLIC attile::runtime)
endfunction()
