// Loops that move elements and change none.

#include "interpreter/simd/Simd.h"

#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "interpreter/simd/Shuffles.cpp"
#include <hwy/foreach_target.h>

#include "interpreter/simd/Math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace attile::interpreter::simd::HWY_NAMESPACE {
namespace {

constexpr size_t VectorBytes = Lanes * sizeof(float);

HWY_INLINE Vector load(const std::byte *from) {
  return hn::LoadU(Floats(), reinterpret_cast<const float *>(from));
}

HWY_INLINE void store(Vector vector, std::byte *to) {
  hn::StoreU(vector, Floats(), reinterpret_cast<float *>(to));
}

void copyRows(Rows to, Rows from, int rows, size_t bytes) {
  for (int row = 0; row < rows; ++row) {
    if (bytes < VectorBytes) {
      std::memcpy(to[row], from[row], bytes);
      continue;
    }
    // The last vector may overlap the one before it.
    size_t last = bytes - VectorBytes;
    for (size_t at = 0; at < last; at += VectorBytes)
      store(load(from[row] + at), to[row] + at);
    store(load(from[row] + last), to[row] + last);
  }
}

template <typename T>
void fillRowsOf(Rows to, Rows from, int rows, int columns) {
  for (int row = 0; row < rows; ++row) {
    T value = *reinterpret_cast<const T *>(from[row]);
    auto *out = reinterpret_cast<T *>(to[row]);
#pragma omp simd
    for (int column = 0; column < columns; ++column)
      out[column] = value;
  }
}

void fillRows(Rows to, Rows from, int rows, int columns, int size) {
  auto *fill = size == 1   ? fillRowsOf<uint8_t>
               : size == 2 ? fillRowsOf<uint16_t>
               : size == 4 ? fillRowsOf<uint32_t>
                           : fillRowsOf<uint64_t>;
  fill(to, from, rows, columns);
}

/// Dealing the lanes of a square into evens and odds rotates the bits of each
/// element's position by one. Half a turn swaps its row and its column.
HWY_INLINE void transposeSquare(Rows to, Rows from) {
  std::array<Vector, Lanes> square;
#pragma GCC unroll 16
  for (int row = 0; row < Lanes; ++row)
    square[row] = load(from[row]);
#pragma GCC unroll 4
  for (int turned = 1; turned < Lanes; turned *= 2) {
    std::array<Vector, Lanes> dealt;
#pragma GCC unroll 8
    for (size_t i = 0; 2 * i + 1 < Lanes; ++i) {
      auto [even, odd] = deal(square[2 * i], square[2 * i + 1]);
      dealt[i] = even;
      dealt[Lanes / 2 + i] = odd;
    }
#pragma GCC unroll 16
    for (int row = 0; row < Lanes; ++row)
      square[row] = dealt[row];
  }
#pragma GCC unroll 16
  for (int row = 0; row < Lanes; ++row)
    store(square[row], to[row]);
}

void transposeWords(Rows to, Rows from, int rows, int columns) {
  if (rows < Lanes || columns < Lanes) {
    for (ptrdiff_t row = 0; row < rows; ++row)
      for (ptrdiff_t column = 0; column < columns; ++column)
        std::memcpy(to[column] + 4 * row, from[row] + 4 * column, 4);
    return;
  }
  // The last square of each axis may overlap the one before it.
  for (int i = 0; i < rows; i += Lanes)
    for (int j = 0; j < columns; j += Lanes) {
      ptrdiff_t row = HWY_MIN(i, rows - Lanes);
      ptrdiff_t column = HWY_MIN(j, columns - Lanes);
      transposeSquare({to[column] + 4 * row, to.pitch},
                      {from[row] + 4 * column, from.pitch});
    }
}

void pairRows(Rows to, Rows from, int rows, int columns) {
  for (int row = 0; row < rows; row += 2) {
    bool alone = row + 1 == rows;
    const auto *low = reinterpret_cast<const uint16_t *>(from[row]);
    const auto *high =
        alone ? low : reinterpret_cast<const uint16_t *>(from[row + 1]);
    uint32_t kept = alone ? 0xFFFF : ~0U;
    auto *out = reinterpret_cast<uint32_t *>(to[row / 2]);
#pragma omp simd
    for (int column = 0; column < columns; ++column)
      out[column] = (low[column] | uint32_t{high[column]} << 16) & kept;
  }
}

} // namespace
} // namespace attile::interpreter::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace attile::interpreter::simd {

HWY_EXPORT(copyRows);
HWY_EXPORT(fillRows);
HWY_EXPORT(transposeWords);
HWY_EXPORT(pairRows);

void copyRows(Rows to, Rows from, int rows, size_t bytes) {
  HWY_DYNAMIC_DISPATCH(copyRows)(to, from, rows, bytes);
}

void fillRows(Rows to, Rows from, int rows, int columns, int size) {
  HWY_DYNAMIC_DISPATCH(fillRows)(to, from, rows, columns, size);
}

void transposeWords(Rows to, Rows from, int rows, int columns) {
  HWY_DYNAMIC_DISPATCH(transposeWords)(to, from, rows, columns);
}

void pairRows(Rows to, Rows from, int rows, int columns) {
  HWY_DYNAMIC_DISPATCH(pairRows)(to, from, rows, columns);
}

} // namespace attile::interpreter::simd
#endif
