# Each layer is a static library that names the layers it may use, so the linker enforces the
# architecture.
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)
add_link_options(-fuse-ld=lld -B${LLVM_TOOLS_BINARY_DIR} LINKER:--gc-sections)

# Clang's tools read GCC's standard library, and would not find one that lies outside the system's folders.
execute_process(COMMAND g++ -print-libgcc-file-name
                OUTPUT_VARIABLE libgcc OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
cmake_path(GET libgcc PARENT_PATH ATTILE_GCC)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_compile_options(--gcc-install-dir=${ATTILE_GCC})
  add_link_options(--gcc-install-dir=${ATTILE_GCC})
endif()
# A wheel must run where the system's libraries are older than GCC's. Only the unwinder stays shared.
if(SKBUILD)
  add_link_options(-static-libstdc++ LINKER:--exclude-libs,libstdc++.a)
  set(CMAKE_CXX_STANDARD_LIBRARIES "-l:libstdc++.a -lgcc")
endif()

option(ATTILE_SANITIZE "Build under ASan and UBSan, with the fuzzers; it needs clang" OFF)
if(ATTILE_SANITIZE)
  # Debian's LLVM lacks the type information that vptr needs.
  set(sanitizers -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all)
  add_compile_options(${sanitizers} -fno-omit-frame-pointer -gline-tables-only)
  add_link_options(${sanitizers})
else()
  # A sanitizer's symbols are left for the program to define.
  set(ATTILE_NO_UNDEFINED LINKER:--no-undefined)
endif()

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER
      env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} CCACHE_NOHASHDIR=1 CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${CCACHE})
endif()

# Parsing MLIR's headers is most of the time that a file takes to compile, so it is done once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/MlirHeaders.cpp CONTENT "")
add_library(attile-mlir-headers OBJECT ${PROJECT_BINARY_DIR}/MlirHeaders.cpp)
target_include_directories(attile-mlir-headers SYSTEM PRIVATE ${LLVM_INCLUDE_DIR})
target_compile_options(attile-mlir-headers PRIVATE -O1)
target_precompile_headers(attile-mlir-headers PRIVATE
  <mlir/Dialect/Arith/IR/Arith.h> <mlir/Dialect/Math/IR/Math.h> <mlir/Dialect/SCF/IR/SCF.h>
  <mlir/IR/Builders.h> <mlir/IR/BuiltinOps.h> <mlir/IR/IRMapping.h> <mlir/IR/Matchers.h>
  <mlir/IR/PatternMatch.h> <mlir/Interfaces/FunctionInterfaces.h> <mlir/Pass/Pass.h>
  <llvm/ADT/TypeSwitch.h>)

# The same for clang-tidy, which cannot read g++'s file, and looks for this one first.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(headers ${PROJECT_BINARY_DIR}/CMakeFiles/attile-mlir-headers.dir/cmake_pch.hxx)
  add_custom_command(
    OUTPUT ${headers}.pch
    COMMAND ${LLVM_TOOLS_BINARY_DIR}/clang++ -x c++-header -std=c++${CMAKE_CXX_STANDARD} -O1 -fPIC -w
            -fvisibility=hidden -fvisibility-inlines-hidden -fpch-instantiate-templates
            --gcc-install-dir=${ATTILE_GCC} -isystem ${LLVM_INCLUDE_DIR}
            ${headers} -o ${headers}.pch -MD -MF ${headers}.pch.d
    DEPFILE ${headers}.pch.d)
  add_custom_target(tidy-headers DEPENDS ${headers}.pch)
endif()

option(ATTILE_UNITY "Compile each UNITY layer as one file: faster from cold, slower after an edit" ON)

function(attile_allow_unity target)
  if(ATTILE_UNITY)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  endif()
endfunction()

# attile_layer(<name> [MLIR] [UNITY] SOURCES <file>... [USES <target>...])
#
# MLIR marks a library whose files include MLIR. They share the precompiled header, and are built
# at -O1: their time is spent inside LLVM's libraries, and -O2 only slows the build.
# UNITY marks one whose files share no private name, and so may be compiled together.
function(attile_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 layer "MLIR;UNITY" "" "SOURCES;USES")
  add_library(${name} STATIC ${layer_SOURCES})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PUBLIC ${layer_USES})
  if(layer_UNITY)
    attile_allow_unity(${name})
  endif()
  if(layer_MLIR)
    target_include_directories(${name} SYSTEM PUBLIC ${LLVM_INCLUDE_DIR} ${PROJECT_BINARY_DIR})
    target_compile_options(${name} PRIVATE -O1)
    target_precompile_headers(${name} REUSE_FROM attile-mlir-headers)
    foreach(library IN LISTS layer_USES)
      if(library MATCHES "^(MLIR|LLVM)")
        attile_link_llvm_statically(${library})
      endif()
    endforeach()
  endif()
endfunction()
