#include "api/Tensor.h"

#include "runtime/Format.h"

#include <algorithm>
#include <numeric>

namespace attile {
namespace {

// DLPack named these codes after version 0.6.
constexpr std::uint8_t BoolCode = 6, E4M3Code = 10, E5M2Code = 12;

/// In the order of DType.
constexpr std::array<std::uint8_t, 9> Codes{BoolCode, kDLInt,    kDLInt,
                                            kDLInt,   E4M3Code,  E5M2Code,
                                            kDLFloat, kDLBfloat, kDLFloat};

} // namespace

static DLDataType describe(DType dtype) {
  return {Codes[static_cast<int>(dtype)],
          static_cast<std::uint8_t>(8 * sizeOf(dtype)), 1};
}

static DType dtypeOf(DLDataType type) {
  for (std::size_t i = 0; i < Codes.size(); ++i) {
    DLDataType known = describe(static_cast<DType>(i));
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1)
      return static_cast<DType>(i);
  }
  throw Error(ErrorKind::Type,
              text::format("attile has no element type for DLPack's code {} "
                           "with {} bits and {} lanes",
                           type.code, type.bits, type.lanes));
}

static Device deviceOf(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost)
    return {};
  if (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)
    return {device.device_id};
  throw Error(
      ErrorKind::Type,
      text::format("attile runs on the CPU and on CUDA, not on DLPack's "
                   "device type {}",
                   static_cast<int>(device.device_type)));
}

Tensor::Tensor(void *data, DType dtype, const std::vector<std::int64_t> &shape,
               Device device)
    : TensorView{data, dtype, static_cast<int>(shape.size())}, device(device) {
  if (rank > MaxRank)
    throw Error(
        ErrorKind::Value,
        text::format("a tensor has at most {} axes, not {}", MaxRank, rank));
  // Unsigned, since a shape that is too big is refused only when it is used.
  std::uint64_t stride = 1;
  for (int axis = rank - 1; axis >= 0; --axis) {
    this->shape[axis] = shape[axis];
    strides[axis] = static_cast<std::int64_t>(stride);
    stride *= shape[axis];
  }
}

Tensor::Tensor(const DLTensor &tensor)
    : Tensor(static_cast<std::byte *>(tensor.data) + tensor.byte_offset,
             dtypeOf(tensor.dtype), {tensor.shape, tensor.shape + tensor.ndim},
             deviceOf(tensor.device)) {
  if (tensor.strides)
    std::copy_n(tensor.strides, rank, strides.begin());
}

DLTensor Tensor::toDLPack() {
  DLDevice place =
      device.isGpu() ? DLDevice{kDLCUDA, device.gpu} : DLDevice{kDLCPU, 0};
  // DLPack wants no address for an empty tensor.
  return {elements() ? data : nullptr,
          place,
          rank,
          describe(dtype),
          shape.data(),
          strides.data(),
          0};
}

std::int64_t Tensor::elements() const {
  return std::accumulate(shape.begin(), shape.begin() + rank, std::int64_t{1},
                         std::multiplies());
}

bool isPrefix(const Tensor &part, const Tensor &whole) {
  if (!part.data || part.data != whole.data || part.dtype != whole.dtype ||
      part.rank != whole.rank)
    return false;
  for (int axis = 0; axis < part.rank; ++axis)
    if (part.strides[axis] != whole.strides[axis] ||
        part.shape[axis] > whole.shape[axis] ||
        (part.shape[axis] < whole.shape[axis] && axis < part.rank - 1))
      return false;
  return true;
}

} // namespace attile
