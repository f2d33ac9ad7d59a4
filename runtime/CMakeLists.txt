find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

attile_layer(attile-runtime UNITY
  SOURCES
    Buffers.cpp
    Driver.cpp
    Files.cpp
    Format.cpp
    Gpu.cpp
    ImageCache.cpp
    Package.cpp
    Parameters.cpp
    Plan.cpp
    Soundness.cpp
    Tensor.cpp
  USES nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})

# All that a compiled library needs.
add_library(attile-shared-runtime SHARED Entry.cpp)
target_link_libraries(attile-shared-runtime PRIVATE attile-runtime)
target_link_options(attile-shared-runtime PRIVATE LINKER:--exclude-libs,ALL ${ATTILE_NO_UNDEFINED} LINKER:--as-needed)
set_target_properties(attile-shared-runtime PROPERTIES OUTPUT_NAME attile-runtime EXPORT_NAME runtime)
install(TARGETS attile-shared-runtime EXPORT attile LIBRARY DESTINATION lib COMPONENT product)
