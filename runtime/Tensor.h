// Element types, and views of tensors that someone else owns.

#ifndef ATTILE_RUNTIME_TENSOR_H
#define ATTILE_RUNTIME_TENSOR_H

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <variant>

namespace attile {

enum class DType : std::uint8_t {
  Bool,
  I8,
  I32,
  I64,
  F8E4M3,
  F8E5M2,
  F16,
  BF16,
  F32,
};

/// Bytes in one element. A bool takes one.
constexpr int sizeOf(DType dtype) {
  switch (dtype) {
  case DType::I64:
    return 8;
  case DType::I32:
  case DType::F32:
    return 4;
  case DType::F16:
  case DType::BF16:
    return 2;
  default:
    return 1;
  }
}
/// The type as the kernel language spells it.
[[gnu::visibility("default")]] std::string_view nameOf(DType dtype);
[[gnu::visibility("default")]] std::optional<DType>
findDType(std::string_view name);

constexpr int MaxRank = 8;

struct TensorView {
  void *data = nullptr;
  DType dtype = DType::F32;
  int rank = 0;
  std::array<std::int64_t, MaxRank> shape{};
  /// In elements. A stride may be zero or negative.
  std::array<std::int64_t, MaxRank> strides{};
};

/// One argument of one launch. The launch's own signature narrows a scalar to
/// i1, i32 or f32. Every extent of a tensor is below 2^31.
using Operand = std::variant<TensorView, std::int64_t, double>;

} // namespace attile

#endif // ATTILE_RUNTIME_TENSOR_H
