// Tiles at run time: strided matrices over shared, pooled buffers.
//
// A tile is a value, so whoever holds one only reads it. That lets transposes,
// broadcasts, slices, loop-carried values and most loads share their source's
// memory. An operation writes in place only when it holds the last reference.
//
// A tile may be stored *short*: with fewer rows or columns than its type has.
// Its last stored row and column then repeat to the end. A splat is 1 x 1, and
// a load of 44 valid rows is 45 rows, the last of zeros. Arithmetic keeps tiles
// short, so the padding of a partial tile costs one row and not all of them.

#ifndef ATTILE_INTERPRETER_TILES_H
#define ATTILE_INTERPRETER_TILES_H

#include "interpreter/simd/Simd.h"
#include "runtime/Tensor.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <optional>
#include <span>
#include <utility>

namespace attile::interpreter {

inline bool isFloat(DType dtype) { return dtype >= DType::F8E4M3; }

/// One row of a matrix. A loop keeps it in registers, but would read a Matrix
/// again after each store.
template <typename T>
struct Line {
  T *first = nullptr;
  int64_t stride = 0;

  T &operator[](int64_t column) const { return first[column * stride]; }
};

/// A tile of any rank: its last axis is the columns, and its other axes
/// together are the rows. Strides count elements, and may be zero or negative.
struct Matrix {
  std::byte *data = nullptr;
  DType dtype = DType::F32;
  int rows = 0;
  int columns = 0;
  int64_t rowStride = 0;
  int64_t columnStride = 0;

  Matrix() = default;
  Matrix(std::byte *data, DType dtype, int rows, int columns,
         int64_t rowStride = 0, int64_t columnStride = 0)
      : data(data), dtype(dtype), rows(rows), columns(columns),
        rowStride(rowStride), columnStride(columnStride) {}
  // Field by field. The default moves several at once, and such a load stalls
  // on the narrower stores that have just made the matrix.
  // NOLINTBEGIN(bugprone-unhandled-self-assignment)
  Matrix(const Matrix &other)
      : Matrix(other.data, other.dtype, other.rows, other.columns,
               other.rowStride, other.columnStride) {}
  Matrix &operator=(const Matrix &other) {
    data = other.data, dtype = other.dtype;
    rows = other.rows, columns = other.columns;
    rowStride = other.rowStride, columnStride = other.columnStride;
    return *this;
  }
  // NOLINTEND(bugprone-unhandled-self-assignment)

  static Matrix dense(std::byte *data, DType dtype, int rows, int columns) {
    return {data, dtype, rows, columns, columns, 1};
  }

  bool operator==(const Matrix &) const = default;

  size_t count() const { return static_cast<size_t>(rows) * columns; }
  size_t bytes() const { return count() * sizeOf(dtype); }
  bool hasDenseRows() const { return columnStride == 1 || columns == 1; }
  bool isDense() const {
    return hasDenseRows() && (rowStride == columns || rows == 1);
  }

  std::byte *at(int64_t row, int64_t column) const {
    return data + (row * rowStride + column * columnStride) * sizeOf(dtype);
  }
  template <typename T>
  T &get(int64_t row, int64_t column) const {
    return as<T>()[row * rowStride + column * columnStride];
  }
  template <typename T>
  Line<T> line(int64_t row) const {
    return {&get<T>(row, 0), columnStride};
  }
  template <typename T>
  T *as() const {
    return reinterpret_cast<T *>(data);
  }
  simd::Rows asRows() const { return {data, rowStride * sizeOf(dtype)}; }

  Matrix part(int row, int column, int height, int width) const {
    return {at(row, column), dtype, height, width, rowStride, columnStride};
  }
  /// The same short tile, without the repeats that a stride of zero makes.
  Matrix shortened() const {
    return part(0, 0, rowStride == 0 ? 1 : rows,
                columnStride == 0 ? 1 : columns);
  }
  /// Whether every byte of the last row is zero.
  bool endsInZeros() const;
  bool isColumnOfZeros() const {
    return columns == 1 && transposed().endsInZeros();
  }
  Matrix transposed() const {
    return {data, dtype, columns, rows, columnStride, rowStride};
  }
};

/// Calls `visit` with an unsigned integer of the size of `dtype`.
template <typename Visit>
auto withUnsigned(DType dtype, const Visit &visit) {
  switch (sizeOf(dtype)) {
  case 1:
    return visit(uint8_t{});
  case 2:
    return visit(uint16_t{});
  case 4:
    return visit(uint32_t{});
  default:
    return visit(uint64_t{});
  }
}

/// The same elements with their axes apart.
TensorView unfold(const Matrix &matrix, std::span<const int64_t> shape);

/// The reverse, if one stride can step through all the leading axes.
std::optional<Matrix> fold(const TensorView &tensor);

/// Calls `visit(a, b)` on matrices that cover two tensors of one shape.
template <typename Visit>
void zipMatrices(TensorView a, TensorView b, Visit visit);

/// Copies between any strides. Both sides have one shape and element type.
void copy(const Matrix &to, const Matrix &from);
void copy(const TensorView &to, const TensorView &from);

/// Buffers in sizes that are powers of two. The one released last is reused
/// first, while it is still in the cache. A pool belongs to one thread.
class Pool {
  struct alignas(64) Header {
    Header **freeList;
    Header *next;
    int holders;
  };

public:
  /// Shares the ownership of one aligned and padded buffer.
  class Buffer {
  public:
    Buffer() = default;
    Buffer(const Buffer &other) : header(other.header) {
      if (header)
        ++header->holders;
    }
    Buffer(Buffer &&other) noexcept
        : header(std::exchange(other.header, nullptr)) {}
    Buffer &operator=(Buffer other) noexcept {
      std::swap(header, other.header);
      return *this;
    }
    ~Buffer() {
      if (header && --header->holders == 0)
        header->next = std::exchange(*header->freeList, header);
    }

    explicit operator bool() const { return header != nullptr; }
    bool isShared() const { return header->holders > 1; }
    std::byte *data() const {
      return reinterpret_cast<std::byte *>(header + 1);
    }

  private:
    friend class Pool;
    explicit Buffer(Header *header) : header(header) {}
    Header *header = nullptr;
  };

  Pool() = default;
  Pool(const Pool &) = delete;
  Pool &operator=(const Pool &) = delete;
  ~Pool();

  Buffer take(size_t bytes) {
    auto order = std::bit_width(std::max<size_t>(bytes, 64) - 1);
    Header *&freeList = freeLists[order];
    if (!freeList) [[unlikely]]
      grow(order);
    freeList->holders = 1;
    return Buffer(std::exchange(freeList, freeList->next));
  }

  /// A stamp that no tile of any thread has had.
  uint64_t freshStamp() {
    if (nextStamp % StampBatch == 0) [[unlikely]]
      nextStamp = claimStamps();
    return nextStamp++;
  }

private:
  /// Pools take stamps in batches, so that they seldom share the counter.
  static constexpr uint64_t StampBatch = uint64_t{1} << 24;
  static uint64_t claimStamps();
  void grow(size_t order);

  std::array<Header *, 64> freeLists{};
  uint64_t nextStamp = 0;
};

struct Tile : Matrix {
  /// Empty if the elements are someone else's, and so not padded.
  Pool::Buffer buffer;
  /// Two tiles with the same matrix and stamp have the same elements.
  uint64_t stamp = 0;
  /// Whether the load that made it fetches far ahead, so that no one else need.
  bool isFetched = false;

  /// Another way to look at these elements.
  Tile viewedAs(const Matrix &matrix) const {
    return {matrix, buffer, stamp, isFetched};
  }
};

template <typename Visit>
void zipMatrices(TensorView a, TensorView b, Visit visit) {
  std::optional<Matrix> first = fold(a), second = fold(b);
  if (first && second)
    return visit(*first, *second);
  int axis = 0;
  while (a.shape[axis] == 1)
    ++axis;
  int64_t extent = std::exchange(a.shape[axis], 1);
  b.shape[axis] = 1;
  for (int64_t i = 0; i < extent; ++i) {
    zipMatrices(a, b, visit);
    for (TensorView *side : {&a, &b})
      side->data = static_cast<std::byte *>(side->data) +
                   side->strides[axis] * sizeOf(side->dtype);
  }
}

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_TILES_H
