# Coverage guides the fuzzers, so it is collected where input is read.
foreach(target attile attile-commands attile-frontend attile-plan attile-runtime)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  set_target_properties(${target} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endforeach()

foreach(name Commands Plans Source Tensors)
  string(TOLOWER fuzz-${name} target)
  add_executable(${target} ${name}.cpp)
  target_link_libraries(${target} PRIVATE attile-commands)
  target_compile_options(${target} PRIVATE -fsanitize=fuzzer)
  target_link_options(${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_link_libraries(fuzz-plans PRIVATE mock-driver)
