#include "interpreter/Tiles.h"

#include <algorithm>
#include <atomic>

#include <new>

namespace attile::interpreter {

bool Matrix::endsInZeros() const {
  Matrix last = part(rows - 1, 0, 1, columns).shortened();
  return withUnsigned(dtype, [&]<typename T>(T) {
    for (int column = 0; column < last.columns; ++column)
      if (last.get<T>(0, column) != 0)
        return false;
    return true;
  });
}

TensorView unfold(const Matrix &matrix, std::span<const int64_t> shape) {
  TensorView tensor{matrix.data, matrix.dtype, static_cast<int>(shape.size())};
  std::ranges::copy(shape, tensor.shape.begin());
  int64_t stride = matrix.rowStride;
  for (int axis = tensor.rank - 2; axis >= 0; stride *= shape[axis--])
    tensor.strides[axis] = stride;
  if (tensor.rank > 0)
    tensor.strides[tensor.rank - 1] = matrix.columnStride;
  return tensor;
}

std::optional<Matrix> fold(const TensorView &tensor) {
  Matrix matrix{static_cast<std::byte *>(tensor.data), tensor.dtype, 1, 1};
  if (tensor.rank == 0)
    return matrix;
  matrix.columns = static_cast<int>(tensor.shape[tensor.rank - 1]);
  matrix.columnStride = tensor.strides[tensor.rank - 1];
  for (int axis = tensor.rank - 2; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1)
      continue;
    if (matrix.rows == 1)
      matrix.rowStride = tensor.strides[axis];
    else if (tensor.strides[axis] != matrix.rows * matrix.rowStride)
      return std::nullopt;
    matrix.rows *= static_cast<int>(tensor.shape[axis]);
  }
  return matrix;
}

template <typename T>
static void copyEach(const Matrix &to, const Matrix &from) {
  for (int row = 0; row < to.rows; ++row) {
    Line<T> out = to.line<T>(row), in = from.line<T>(row);
#pragma GCC unroll 4
    for (int column = 0, stop = to.columns; column < stop; ++column)
      out[column] = in[column];
  }
}

void copy(const Matrix &to, const Matrix &from) {
  if (to.rows > 1 &&
      (to.columns == 1 || (to.rowStride == 1 && to.columnStride > 1)))
    return copy(to.transposed(), from.transposed());
  int size = sizeOf(to.dtype);
  if (to.hasDenseRows()) {
    if (from.hasDenseRows())
      return simd::copyRows(to.asRows(), from.asRows(), to.rows,
                            static_cast<size_t>(to.columns) * size);
    if (from.columnStride == 0)
      return simd::fillRows(to.asRows(), from.asRows(), to.rows, to.columns,
                            size);
    if (from.rowStride == 1 && size <= 4)
      return simd::transpose(to.asRows(), from.transposed().asRows(),
                             to.columns, to.rows, size);
  }
  withUnsigned(to.dtype, [&]<typename T>(T) { copyEach<T>(to, from); });
}

void copy(const TensorView &to, const TensorView &from) {
  zipMatrices(to, from, [](const Matrix &a, const Matrix &b) { copy(a, b); });
}

Pool::~Pool() {
  for (Header *header : freeLists)
    while (header)
      ::operator delete(std::exchange(header, header->next),
                        std::align_val_t{alignof(Header)});
}

void Pool::grow(size_t order) {
  size_t whole = sizeof(Header) + (size_t{1} << order) + simd::Padding;
  freeLists[order] =
      new (::operator new(whole, std::align_val_t{alignof(Header)}))
          Header{&freeLists[order], nullptr, 0};
}

uint64_t Pool::claimStamps() {
  static std::atomic<uint64_t> unclaimed = StampBatch;
  return unclaimed.fetch_add(StampBatch, std::memory_order_relaxed);
}

} // namespace attile::interpreter
