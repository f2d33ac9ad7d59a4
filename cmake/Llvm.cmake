# Finds LLVM and MLIR 22, and makes them link statically, so that attile can share a process with
# the LLVMs that Triton and JAX bring.
find_package(MLIR 22.1 REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)

# Rewrites the link interface of `target` and of all that it links: the shared libLLVM becomes the
# one static component that MLIR's core needs, and the solver that nothing here calls is dropped.
function(attile_link_llvm_statically target)
  if(NOT TARGET ${target})
    return()
  endif()
  get_target_property(visited ${target} ATTILE_STATIC)
  get_target_property(libraries ${target} INTERFACE_LINK_LIBRARIES)
  if(visited OR NOT libraries)
    return()
  endif()
  list(TRANSFORM libraries REPLACE "^LLVM$" LLVMSupport)
  list(FILTER libraries EXCLUDE REGEX "libz3")
  set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}" ATTILE_STATIC ON)
  foreach(library IN LISTS libraries)
    attile_link_llvm_statically(${library})
  endforeach()
endfunction()

# attile_tablegen(<target> <file.td> <output> <flags>...) generates <output> for <target>.
function(attile_tablegen target source output)
  set(path ${CMAKE_CURRENT_BINARY_DIR}/${output})
  add_custom_command(
    OUTPUT ${path}
    COMMAND mlir-tblgen ${ARGN} -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR} --write-if-changed
            ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${path} -d ${path}.d
    DEPENDS ${source}
    DEPFILE ${path}.d)
  target_sources(${target} PRIVATE ${path})
endfunction()
