// Loops that move elements and change none.

#include "interpreter/simd/Simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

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

/// Whether a load or a store may be limited to a vector's first lanes, cheaply.
constexpr bool HasMasks = HWY_TARGET == HWY_AVX3;

void copyRows(Rows to, Rows from, int rows, size_t bytes) {
  if (to.pitch == from.pitch && std::cmp_equal(to.pitch, bytes))
    bytes *= std::exchange(rows, 1);
  if (bytes < VectorBytes) {
    hn::ScalableTag<uint8_t> tag;
    for (int row = 0; row < rows; ++row)
      if constexpr (HasMasks)
        hn::BlendedStore(hn::MaskedLoad(hn::FirstN(tag, bytes), tag,
                                        reinterpret_cast<uint8_t *>(from[row])),
                         hn::FirstN(tag, bytes), tag,
                         reinterpret_cast<uint8_t *>(to[row]));
      else
        std::memcpy(to[row], from[row], bytes);
    return;
  }
  for (int row = 0; row < rows; ++row) {
    // The last vector may overlap the one before it.
    size_t last = bytes - VectorBytes;
    for (size_t at = 0; at < last; at += VectorBytes)
      store(load(from[row] + at), to[row] + at);
    store(load(from[row] + last), to[row] + last);
  }
}

template <typename T>
void fillRowsOf(Rows to, Rows from, int rows, int columns) {
  hn::CappedTag<T, Group> tag;
  constexpr int Count = hn::MaxLanes(tag);
  auto valueOf = [&](int row) { return *reinterpret_cast<T *>(from[row]); };
  if (columns < Count) {
    for (int row = 0; row < rows; ++row)
      if (auto *out = reinterpret_cast<T *>(to[row]); HasMasks)
        hn::BlendedStore(hn::Set(tag, valueOf(row)), hn::FirstN(tag, columns),
                         tag, out);
      else
        std::fill_n(out, columns, valueOf(row));
    return;
  }
  // The last vector may overlap the one before it.
  for (int column = 0; column < columns; column += Count) {
    int at = HWY_MIN(column, columns - Count);
    for (int row = 0; row < rows; ++row)
      hn::StoreU(hn::Set(tag, valueOf(row)), tag,
                 reinterpret_cast<T *>(to[row]) + at);
  }
}

void fillRows(Rows to, Rows from, int rows, int columns, int size) {
  auto *fill = size == 1   ? fillRowsOf<uint8_t>
               : size == 2 ? fillRowsOf<uint16_t>
               : size == 4 ? fillRowsOf<uint32_t>
                           : fillRowsOf<uint64_t>;
  fill(to, from, rows, columns);
}

/// Zipping twice transposes four vectors' words four by four, within each 128
/// bits. Only such shuffles are quick.
HWY_INLINE void transposeQuads(std::array<Vector, 4> &v) {
#if HWY_TARGET != HWY_SCALAR
#pragma GCC unroll 2
  for (int turn = 0; turn < 2; ++turn)
    v = {hn::InterleaveLower(Floats(), v[0], v[2]),
         hn::InterleaveUpper(Floats(), v[0], v[2]),
         hn::InterleaveLower(Floats(), v[1], v[3]),
         hn::InterleaveUpper(Floats(), v[1], v[3])};
#endif
}

#if HWY_TARGET == HWY_AVX3
/// `get(i)` gives a row of the square, and `put(i, vector)` takes a column.
template <typename Get, typename Put>
HWY_INLINE void transposeSquare(Get get, Put put) {
  std::array<std::array<Vector, 4>, 4> quads;
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    quads[i] = {get(4 * i), get(4 * i + 1), get(4 * i + 2), get(4 * i + 3)};
    transposeQuads(quads[i]);
  }
  // Dealing twice does the same to the blocks of 128 bits.
  auto even = [](Vector a, Vector b) HWY_ATTR {
    return Vector{_mm512_maskz_shuffle_f32x4(0xFFFF, a.raw, b.raw, 0x88)};
  };
  auto odd = [](Vector a, Vector b) HWY_ATTR {
    return Vector{_mm512_maskz_shuffle_f32x4(0xFFFF, a.raw, b.raw, 0xDD)};
  };
#pragma GCC unroll 4
  for (int i = 0; i < 4; ++i) {
    std::array v{quads[0][i], quads[1][i], quads[2][i], quads[3][i]};
#pragma GCC unroll 2
    for (int turn = 0; turn < 2; ++turn)
      v = {even(v[0], v[1]), even(v[2], v[3]), odd(v[0], v[1]),
           odd(v[2], v[3])};
#pragma GCC unroll 4
    for (int block = 0; block < 4; ++block)
      put(4 * block + i, v[block]);
  }
}

HWY_INLINE void transposeSquare(Rows to, Rows from) {
  transposeSquare([&](int i) HWY_ATTR { return load(from[i]); },
                  [&](int i, Vector column) HWY_ATTR { store(column, to[i]); });
}

#elif HWY_TARGET == HWY_SCALAR
HWY_INLINE void transposeSquare(Rows to, Rows from) {
  store(load(from[0]), to[0]);
}

#else
/// Four words of every fourth row.
HWY_INLINE Vector loadQuads(const std::byte *from, ptrdiff_t pitch) {
#if HWY_TARGET == HWY_AVX2
  hn::Half<Floats> half;
  return hn::Combine(
      Floats(),
      hn::LoadU(half, reinterpret_cast<const float *>(from + 4 * pitch)),
      hn::LoadU(half, reinterpret_cast<const float *>(from)));
#else
  return load(from);
#endif
}

/// Here the loads move the blocks of 128 bits.
HWY_INLINE void transposeSquare(Rows to, Rows from) {
#pragma GCC unroll 2
  for (ptrdiff_t left = 0; left < Lanes; left += 4) {
    std::array<Vector, 4> v;
#pragma GCC unroll 4
    for (int row = 0; row < 4; ++row)
      v[row] = loadQuads(from[row] + 4 * left, from.pitch);
    transposeQuads(v);
#pragma GCC unroll 4
    for (int column = 0; column < 4; ++column)
      store(v[column], to[left + column]);
  }
}
#endif

/// For fewer rows, or fewer columns, than a vector has lanes.
void transposeSliver(Rows to, Rows from, int rows, int columns) {
#if HWY_TARGET == HWY_AVX3
  if (rows > 3 && columns > 3) {
    Floats tag;
    for (ptrdiff_t top = 0; top < rows; top += Lanes)
      for (ptrdiff_t left = 0; left < columns; left += Lanes) {
        auto inRow = hn::FirstN(tag, HWY_MIN(Lanes, columns - left));
        auto inColumn = hn::FirstN(tag, HWY_MIN(Lanes, rows - top));
        transposeSquare(
            [&](int i) HWY_ATTR {
              std::byte *row = from[HWY_MIN(top + i, rows - 1)];
              return hn::MaskedLoad(inRow, tag,
                                    reinterpret_cast<float *>(row) + left);
            },
            [&](int i, Vector column) HWY_ATTR {
              if (left + i < columns)
                hn::BlendedStore(column, inColumn, tag,
                                 reinterpret_cast<float *>(to[left + i]) + top);
            });
      }
    return;
  }
#endif
  for (ptrdiff_t row = 0; row < rows; ++row)
    for (ptrdiff_t column = 0; column < columns; ++column)
      std::memcpy(to[column] + 4 * row, from[row] + 4 * column, 4);
}

void transposeSquares(Rows to, Rows from, int rows, int columns,
                      Errands *errands) {
  if (rows < Lanes || columns < Lanes)
    return transposeSliver(to, from, rows, columns);
  // The last square of each axis may overlap the one before it.
  for (int i = 0; i < rows; i += Lanes)
    for (int j = 0; j < columns; j += Lanes) {
      ptrdiff_t row = HWY_MIN(i, rows - Lanes);
      ptrdiff_t column = HWY_MIN(j, columns - Lanes);
      if (errands)
        errands->fetch(HWY_MAX(Lanes * VectorBytes / Errands::LineBytes, 1));
      transposeSquare({to[column] + 4 * row, to.pitch},
                      {from[row] + 4 * column, from.pitch});
    }
}

/// Transposes words, and then deals each word's elements to their rows.
template <typename T>
void transposeNarrow(Rows to, Rows from, int rows, int columns) {
  constexpr int PerWord = 4 / sizeof(T), Side = 64;
  std::array<std::array<uint32_t, Side>, Side> words;
  int whole = columns / PerWord;
  for (ptrdiff_t top = 0; top < rows; top += Side)
    for (ptrdiff_t left = 0; left < whole; left += Side) {
      int height = HWY_MIN(Side, rows - top),
          width = HWY_MIN(Side, whole - left);
      transposeSquares(
          {reinterpret_cast<std::byte *>(words.data()), sizeof words[0]},
          {from[top] + 4 * left, from.pitch}, height, width, nullptr);
      for (int column = 0; column < width * PerWord; ++column) {
        T *out = reinterpret_cast<T *>(to[left * PerWord + column]) + top;
        const uint32_t *in = words[column / PerWord].data();
        int shift = column % PerWord * 8 * sizeof(T);
#pragma omp simd
        for (int row = 0; row < height; ++row)
          out[row] = in[row] >> shift;
      }
    }
  for (int column = whole * PerWord; column < columns; ++column)
    for (int row = 0; row < rows; ++row)
      reinterpret_cast<T *>(to[column])[row] =
          reinterpret_cast<const T *>(from[row])[column];
}

void transpose(Rows to, Rows from, int rows, int columns, int size) {
  if (size == 4)
    return transposeSquares(to, from, rows, columns, nullptr);
  (size == 1 ? transposeNarrow<uint8_t>
             : transposeNarrow<uint16_t>)(to, from, rows, columns);
}

void pickWords(Rows to, Rows from, std::span<const int> rows,
               std::span<const int> columns) {
  // Few enough rows to stay in the L1 cache, whatever their pitch.
  constexpr size_t Band = 16;
  hn::RebindToSigned<Floats> tag;
  for (size_t top = 0; top < rows.size(); top += Band) {
    size_t bottom = std::min(top + Band, rows.size());
    for (size_t left = 0; left < columns.size(); left += Lanes) {
      size_t right = std::min(left + Lanes, columns.size());
      if (right - left == Lanes) {
        auto picks = hn::LoadU(tag, &columns[left]);
        auto first = hn::MinOfLanes(tag, picks);
        picks = hn::Sub(picks, first);
        if (hn::AllTrue(tag, hn::Lt(picks, hn::Set(tag, Lanes)))) {
          auto order = hn::IndicesFromVec(Floats(), picks);
          ptrdiff_t offset = ptrdiff_t{4} * hn::GetLane(first);
          for (size_t row = top; row < bottom; ++row)
            store(hn::TableLookupLanes(load(from[rows[row]] + offset), order),
                  to[row] + 4 * left);
          continue;
        }
      }
      for (size_t row = top; row < bottom; ++row)
        for (size_t column = left; column < right; ++column)
          std::memcpy(to[row] + 4 * column,
                      from[rows[row]] + ptrdiff_t{4} * columns[column], 4);
    }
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
HWY_EXPORT(transpose);
HWY_EXPORT(transposeSquares);
HWY_EXPORT(pickWords);
HWY_EXPORT(pairRows);

void copyRows(Rows to, Rows from, int rows, size_t bytes) {
  HWY_DYNAMIC_DISPATCH(copyRows)(to, from, rows, bytes);
}

void fillRows(Rows to, Rows from, int rows, int columns, int size) {
  HWY_DYNAMIC_DISPATCH(fillRows)(to, from, rows, columns, size);
}

void transpose(Rows to, Rows from, int rows, int columns, int size) {
  HWY_DYNAMIC_DISPATCH(transpose)(to, from, rows, columns, size);
}

void transposeWords(Rows to, Rows from, int rows, int columns,
                    Errands *errands) {
  HWY_DYNAMIC_DISPATCH(transposeSquares)(to, from, rows, columns, errands);
}

void pickWords(Rows to, Rows from, std::span<const int> rows,
               std::span<const int> columns) {
  HWY_DYNAMIC_DISPATCH(pickWords)(to, from, rows, columns);
}

void pairRows(Rows to, Rows from, int rows, int columns) {
  HWY_DYNAMIC_DISPATCH(pairRows)(to, from, rows, columns);
}

} // namespace attile::interpreter::simd
#endif
