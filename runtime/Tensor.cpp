#include "runtime/Tensor.h"

namespace attile {
namespace {

struct DTypeInfo {
  std::string_view name;
  int size;
};

constexpr std::array<DTypeInfo, 9> DTypes{{{"bool", 1},
                                           {"i8", 1},
                                           {"i32", 4},
                                           {"i64", 8},
                                           {"f8e4m3", 1},
                                           {"f8e5m2", 1},
                                           {"f16", 2},
                                           {"bf16", 2},
                                           {"f32", 4}}};

} // namespace

int sizeOf(DType dtype) { return DTypes[static_cast<int>(dtype)].size; }

std::string_view nameOf(DType dtype) {
  return DTypes[static_cast<int>(dtype)].name;
}

std::optional<DType> findDType(std::string_view name) {
  for (std::size_t i = 0; i < DTypes.size(); ++i)
    if (DTypes[i].name == name)
      return static_cast<DType>(i);
  return std::nullopt;
}

} // namespace attile
