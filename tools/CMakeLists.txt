add_subdirectory(attile)
add_subdirectory(attile-opt)
