find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PNG REQUIRED)
find_library(EDIT_LIBRARY edit REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

add_executable(attile-cli
  Adapter.cpp Arguments.cpp Commands.cpp Console.cpp Elements.cpp Findings.cpp Main.cpp Npy.cpp Npz.cpp Page.cpp
  Pictures.cpp Prompt.cpp Ptxas.cpp Safetensors.cpp TensorFiles.cpp)
target_link_libraries(attile-cli PRIVATE attile attile-runtime CLI11::CLI11 PNG::PNG ${EDIT_LIBRARY} ${ZIP_LIBRARY})
set_target_properties(attile-cli PROPERTIES OUTPUT_NAME attile INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS attile-cli RUNTIME DESTINATION bin COMPONENT product)
