find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_library(ZIP_LIBRARY zip REQUIRED)

add_executable(attile-cli
  Arguments.cpp Commands.cpp Elements.cpp Main.cpp Npy.cpp Npz.cpp Ptxas.cpp Safetensors.cpp TensorFiles.cpp)
target_link_libraries(attile-cli PRIVATE attile attile-runtime CLI11::CLI11 ${ZIP_LIBRARY})
set_target_properties(attile-cli PROPERTIES OUTPUT_NAME attile INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS attile-cli RUNTIME DESTINATION bin COMPONENT product)
