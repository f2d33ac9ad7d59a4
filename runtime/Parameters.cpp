#include "runtime/Parameters.h"

#include "runtime/Try.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace attile {
namespace {

constexpr std::int64_t Alignment = 16;
constexpr std::int64_t StrideLimit = std::int64_t{1} << 40;
constexpr std::size_t MaxMapRank = TensorMapSpec::MostDimensions;

/// Has the size of a tensor map, and the alignment that the driver asks of one.
struct alignas(128) Line {
  std::array<std::byte, 128> bytes;
};

} // namespace

/// No valid index moves along an axis of extent 1, so its stride is whichever
/// keeps the view aligned.
static std::int64_t strideOf(const TensorView &view, int axis) {
  if (view.shape[axis] != 1)
    return view.strides[axis];
  return axis == view.rank - 1 ? 1 : Alignment / sizeOf(view.dtype);
}

bool isAligned(const TensorView &view) {
  int last = view.rank - 1;
  if (last < 0 || view.shape[last] == 0 || strideOf(view, last) != 1 ||
      reinterpret_cast<std::uintptr_t>(view.data) % Alignment != 0)
    return false;
  for (int axis = 0, size = sizeOf(view.dtype); axis < last; ++axis) {
    std::int64_t stride = strideOf(view, axis);
    if (view.shape[axis] == 0 || stride < 0 || stride >= StrideLimit / size ||
        stride * size % Alignment != 0)
      return false;
  }
  return true;
}

static int mapTypeOf(DType dtype) {
  switch (dtype) {
  case DType::I32:
    return cuda::MapTypeI32;
  case DType::I64:
    return cuda::MapTypeI64;
  case DType::F16:
    return cuda::MapTypeF16;
  case DType::BF16:
    return cuda::MapTypeBF16;
  case DType::F32:
    return cuda::MapTypeF32;
  default:
    return cuda::MapTypeU8;
  }
}

static std::int64_t extentOf(const MapDimension &dimension, std::int64_t whole,
                             std::span<const Operand> operands) {
  switch (dimension.extent) {
  case MapDimension::Extent::Tensor:
    return whole;
  case MapDimension::Extent::Operand:
    return std::min(whole, std::get<std::int64_t>(operands[dimension.limit]));
  case MapDimension::Extent::Fixed:
    return std::min(whole, dimension.limit);
  case MapDimension::Extent::Window:
    return dimension.limit;
  case MapDimension::Extent::Offset:
    return 1 << MapDimension::OffsetBits;
  }
  return whole;
}

std::optional<int> findOverrun(const KernelImage &image,
                               std::span<const Operand> operands) {
  for (const TensorMapSpec &spec : image.maps) {
    const auto &view = std::get<TensorView>(operands[spec.operand]);
    const MapDimension &row = spec.dimensions.front();
    std::int64_t length = extentOf(row, view.shape[row.axis], operands);
    if (spec.written && length * sizeOf(view.dtype) % Alignment > 0)
      return spec.operand;
  }
  return std::nullopt;
}

static Expected<> encodeMap(const cuda::Driver &driver,
                            const TensorMapSpec &spec,
                            std::span<const Operand> operands, Line &map) {
  std::size_t rank = spec.dimensions.size();
  if (rank > MaxMapRank)
    return fail(ErrorKind::Device, "a tensor map has more than 5 dimensions");
  const auto &view = std::get<TensorView>(operands[spec.operand]);
  std::array<std::uint64_t, MaxMapRank> extents{}, strides{};
  std::array<std::uint32_t, MaxMapRank> box{}, steps{1, 1, 1, 1, 1};
  for (std::size_t i = 0; i < rank; ++i) {
    const MapDimension &dimension = spec.dimensions[i];
    extents[i] = std::max<std::int64_t>(
        extentOf(dimension, view.shape[dimension.axis], operands), 1);
    strides[i] = dimension.extent == MapDimension::Extent::Offset
                     ? std::int64_t{1} << dimension.limit
                     : strideOf(view, dimension.axis) * sizeOf(view.dtype);
    box[i] = dimension.box;
  }
  // The driver takes no stride for the innermost dimension.
  return driver.check(
      driver.encodeMap(
          &map, mapTypeOf(view.dtype), rank, view.data, extents.data(),
          strides.data() + 1, box.data(), steps.data(), cuda::MapInterleaveNone,
          spec.swizzled ? cuda::MapSwizzle128 : cuda::MapSwizzleNone,
          cuda::MapPromotion128, cuda::MapFillZero),
      "describe a tensor to the copy engine");
}

Expected<void *> packParameter(const cuda::Driver &driver,
                               const KernelImage &image,
                               std::span<const Operand> operands,
                               const std::array<std::uint64_t, 3> &tail) {
  static thread_local std::vector<Line> lines;
  std::size_t mostWords = operands.size() * (1 + 2 * MaxRank) + tail.size();
  lines.resize(std::max(lines.size(),
                        image.maps.size() + mostWords * 8 / sizeof(Line) + 1));

  Line *line = lines.data();
  for (const TensorMapSpec &spec : image.maps)
    ATTILE_TRY(encodeMap(driver, spec, operands, *line++));

  auto *next = reinterpret_cast<std::byte *>(line);
  auto put = [&](std::uint64_t word) {
    std::memcpy(next, &word, sizeof(word));
    next += sizeof(word);
  };
  for (const Operand &operand : operands) {
    if (const auto *view = std::get_if<TensorView>(&operand)) {
      put(reinterpret_cast<std::uintptr_t>(view->data));
      for (int axis = 0; axis < view->rank; ++axis)
        put(view->shape[axis]);
      for (int axis = 0; axis < view->rank; ++axis)
        put(strideOf(*view, axis));
    } else if (const auto *real = std::get_if<double>(&operand)) {
      put(std::bit_cast<std::uint32_t>(static_cast<float>(*real)));
    } else {
      put(std::get<std::int64_t>(operand));
    }
  }
  for (std::uint64_t word : tail)
    put(word);
  return lines.data();
}

} // namespace attile
