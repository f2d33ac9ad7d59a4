#include "runtime/Tensor.h"

namespace attile {

static constexpr std::array<std::string_view, 9> Names{
    "bool", "i8", "i32", "i64", "f8e4m3", "f8e5m2", "f16", "bf16", "f32"};

std::string_view nameOf(DType dtype) { return Names[static_cast<int>(dtype)]; }

std::optional<DType> findDType(std::string_view name) {
  for (std::size_t i = 0; i < Names.size(); ++i)
    if (Names[i] == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace attile
