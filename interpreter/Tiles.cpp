#include "interpreter/Tiles.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <new>

namespace attile::interpreter {

bool Matrix::endsInZeros() const {
  Matrix last = part(rows - 1, 0, 1, columns).shortened();
  int size = sizeOf(dtype);
  for (int column = 0; column < last.columns; ++column)
    if (std::ranges::count(std::span(last.at(0, column), size), std::byte{0}) <
        size)
      return false;
  return true;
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
static void copyEach(Matrix to, Matrix from) {
  for (int row = 0; row < to.rows; ++row)
    for (int column = 0; column < to.columns; ++column)
      to.get<T>(row, column) = from.get<T>(row, column);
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

Pool::Buffer Pool::take(size_t bytes) {
  auto order = std::bit_width(std::max<size_t>(bytes, 64) - 1);
  Header *&freeList = freeLists[order];
  if (!freeList) {
    size_t whole = sizeof(Header) + (size_t{1} << order) + simd::Padding;
    freeList = new (::operator new(whole, std::align_val_t{alignof(Header)}))
        Header{&freeList, nullptr, 0};
  }
  freeList->holders = 1;
  return Buffer(std::exchange(freeList, freeList->next));
}

uint64_t freshStamp() {
  // Threads take stamps in batches, so that they seldom share the counter.
  constexpr uint64_t Batch = uint64_t{1} << 24;
  static std::atomic<uint64_t> unclaimed = Batch;
  thread_local uint64_t next = 0;
  if (next % Batch == 0)
    next = unclaimed.fetch_add(Batch, std::memory_order_relaxed);
  return next++;
}

} // namespace attile::interpreter
