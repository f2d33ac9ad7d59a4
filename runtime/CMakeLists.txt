find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)

attile_layer(attile-runtime
  SOURCES
    Driver.cpp
    Files.cpp
    Gpu.cpp
    ImageCache.cpp
    Parameters.cpp
    Plan.cpp
    Tensor.cpp
  USES fmt::fmt-header-only tl::expected nlohmann_json::nlohmann_json ZLIB::ZLIB ${CMAKE_DL_LIBS})
