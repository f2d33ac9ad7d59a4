add_subdirectory(attile-opt)
