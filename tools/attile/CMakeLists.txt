find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

attile_layer(attile-commands UNITY
  SOURCES
    Adapter.cpp Arguments.cpp Commands.cpp Console.cpp Elements.cpp Findings.cpp Library.cpp LibrarySource.cpp Npy.cpp
    Npz.cpp Page.cpp Pictures.cpp Prompt.cpp Runner.cpp Safetensors.cpp TensorFiles.cpp Toolchain.cpp Tune.cpp
  USES attile attile-runtime PNG::PNG ${EDIT_LIBRARY} ${ZIP_LIBRARY})
add_executable(attile-cli Main.cpp)
target_link_libraries(attile-cli PRIVATE attile-commands CLI11::CLI11)
add_dependencies(attile-cli attile-shared-runtime)

# A compiled library's header starts with the runtime's, so that it stands alone.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/Entry.h)
file(READ ${PROJECT_SOURCE_DIR}/runtime/Entry.h text)
file(CONFIGURE OUTPUT Entry.inc CONTENT "R\"header(@text@)header\"" @ONLY)
target_include_directories(attile-commands PRIVATE ${PROJECT_BINARY_DIR})

set_target_properties(attile-cli PROPERTIES OUTPUT_NAME attile EXPORT_NAME command INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS attile-cli EXPORT attile RUNTIME DESTINATION bin COMPONENT product)
