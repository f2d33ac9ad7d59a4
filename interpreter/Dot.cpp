// Matrix products: packs the operands as simd::multiply wants them, and keeps
// packed operands that are used again, as a tile of keys is by each grid point.

#include "interpreter/Machine.h"

#include <algorithm>
#include <memory>

namespace attile::interpreter {
namespace {

constexpr ptrdiff_t WordBytes = 4;

int divideUp(int a, int b) { return (a + b - 1) / b; }

/// How one product's operands are packed. Each operand is seen with its depth
/// along its columns: so `a` as it is, and `b` transposed.
class Packer {
public:
  Packer(Pool &pool, const Matrix &b)
      : pool(pool), unit(simd::productUnit()),
        pairs(unit.pairs && b.dtype == DType::BF16),
        depth(pairs ? divideUp(b.rows, 2) : b.rows),
        // Even panels: a thin one cannot keep the multipliers busy.
        panelWidth(unit.lanes *
                   divideUp(divideUp(b.columns, unit.lanes),
                            divideUp(b.columns, unit.panelLanes))) {}

  /// Whether the elements are already words, adjacent in depth.
  bool hasRowsOfWords(const Matrix &operand) const {
    return operand.hasDenseRows() &&
           (operand.dtype == DType::F32 || (pairs && operand.columns % 2 == 0));
  }

  int padded(int width) const {
    return divideUp(width, unit.lanes) * unit.lanes;
  }

  /// Writes a row of `depth` words for each row of `operand`.
  void packRows(std::byte *to, Matrix operand) const {
    Pool::Buffer copied;
    if (!operand.hasDenseRows()) {
      copied = pool.take(operand.bytes());
      Matrix dense = Matrix::dense(copied.data(), operand.dtype, operand.rows,
                                   operand.columns);
      copy(dense, std::exchange(operand, dense));
    }
    if (pairs && operand.columns % 2 != 0)
      std::memset(to, 0, WordBytes * depth * operand.rows);
    convertRows({to, WordBytes * depth}, operand);
  }

  /// Writes a row of `width` words for each step in depth.
  void packColumns(std::byte *to, int width, const Matrix &operand) const {
    simd::Rows out{to, WordBytes * width};
    if (width > operand.rows)
      std::memset(to, 0, out.pitch * depth);
    if (Matrix steps = operand.transposed(); steps.hasDenseRows())
      return pairs ? simd::pairRows(out, steps.asRows(), steps.rows,
                                    steps.columns)
                   : convertRows(out, steps);
    if (hasRowsOfWords(operand))
      return simd::transposeWords(out, operand.asRows(), operand.rows, depth);
    // A few rows at a time, so that they are still in the L1 cache.
    constexpr int Band = 16;
    Pool::Buffer words = pool.take(WordBytes * depth * Band);
    for (int top = 0; top < operand.rows; top += Band) {
      int rows = std::min(Band, operand.rows - top);
      packRows(words.data(), operand.part(top, 0, rows, operand.columns));
      simd::transposeWords({to + WordBytes * top, out.pitch},
                           {words.data(), WordBytes * depth}, rows, depth);
    }
  }

  Pool &pool;
  const simd::ProductUnit unit;
  const bool pairs;
  const int depth;
  const int panelWidth;

private:
  void convertRows(simd::Rows to, const Matrix &from) const {
    auto conversions = simd::conversionsOf(from.dtype);
    simd::Rows rows = from.asRows();
    if (pairs || !conversions)
      return simd::copyRows(to, rows, from.rows,
                            from.part(0, 0, 1, from.columns).bytes());
    simd::Strip widen = simd::strip(conversions->widen);
    for (int row = 0; row < from.rows; ++row)
      widen(to[row], rows[row], rows[row], rows[row], from.columns);
  }
};

/// One thread's packed operands, in a ring of memory that overwrites its
/// oldest.
///
/// An operand is kept only when it comes a second time, and soon enough that it
/// would not have been overwritten. So data that streams through once, as in
/// decoding, never leaves the nearest caches.
class PackedOperands {
public:
  struct Room {
    /// Null if the operand is not to be kept.
    std::byte *data = nullptr;
    bool isPacked = false;
  };

  void restart() { used = (used / Capacity + 2) * Capacity; }

  Room find(const Tile &tile, bool isLeft, size_t bytes) {
    if (bytes > Largest)
      return {};
    uint64_t hash =
        (reinterpret_cast<uintptr_t>(tile.data) + (isLeft ? 1 : 0)) *
        0x9E3779B97F4A7C15;
    Entry &entry =
        entries[(hash ^ hash >> 29) * 0xBF58476D1CE4E5B9 >> (64 - Bits)];
    bool isKnown = entry.matrix == tile && entry.stamp == tile.stamp &&
                   entry.isLeft == isLeft;
    // The margin keeps the left operand while the right one is packed.
    if (isKnown && entry.keptAt &&
        used + 2 * Largest <= *entry.keptAt + Capacity)
      return {&memory[*entry.keptAt % Capacity], true};

    bool isSoon = isKnown && !entry.keptAt && met - entry.metAt <= Reach;
    entry = {tile, tile.stamp, isLeft, met, std::nullopt};
    if (!isSoon) {
      // A tile in a buffer is seldom seen again, and would not have been kept.
      met += tile.buffer ? 0 : bytes;
      return {};
    }
    if (used % Capacity + bytes > Capacity)
      used += Capacity - used % Capacity;
    entry.keptAt = std::exchange(used, used + (bytes + 63) / 64 * 64);
    return {&memory[*entry.keptAt % Capacity], false};
  }

private:
  static constexpr int Bits = 12;
  static constexpr uint64_t Capacity = 8 << 20;
  static constexpr uint64_t Largest = Capacity / 16;
  static constexpr uint64_t Reach = Capacity - 2 * Largest;

  struct Entry {
    Matrix matrix;
    uint64_t stamp;
    bool isLeft;
    uint64_t metAt;
    std::optional<uint64_t> keptAt;
  };

  std::array<Entry, 1 << Bits> entries{};
  /// Running totals of the bytes that were met for the first time, and kept.
  uint64_t met = 0;
  uint64_t used = 0;
  alignas(64) std::array<std::byte, Capacity> memory;
};

PackedOperands &packedOperands() {
  thread_local auto operands = std::make_unique_for_overwrite<PackedOperands>();
  return *operands;
}

/// Points `product` at `a`, packed if it must be. Returns the memory for that.
Pool::Buffer prepareLeft(simd::Product &product, const Packer &packer,
                         const Tile &a) {
  int perWord = packer.pairs ? 2 : 1;
  // A caller's rows are often a multiple of 4096 bytes apart, and so compete
  // for the same few sets of the cache.
  if ((a.buffer || a.isDense()) &&
      (a.dtype == DType::F32 ||
       (packer.hasRowsOfWords(a) && a.rowStride % perWord == 0))) {
    product.a = a.as<float>();
    product.aRowStride = a.rowStride / perWord;
    product.aDepthStride = a.columnStride;
    return {};
  }
  size_t bytes = WordBytes * packer.depth * a.rows;
  auto [data, isPacked] = packedOperands().find(a, true, bytes);
  Pool::Buffer buffer;
  if (!data)
    data = (buffer = packer.pool.take(bytes)).data();
  bool byColumns = !a.hasDenseRows() && a.rowStride == 1;
  if (!isPacked && byColumns)
    packer.packColumns(data, a.rows, a);
  else if (!isPacked)
    packer.packRows(data, a);
  product.a = reinterpret_cast<float *>(data);
  product.aRowStride = byColumns ? 1 : packer.depth;
  product.aDepthStride = byColumns ? a.rows : 1;
  return buffer;
}

} // namespace

void forgetPackedOperands() { packedOperands().restart(); }

void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              const float *acc) {
  Packer packer(pool, b);
  simd::Product product{a.rows, 0, packer.depth, packer.pairs};
  product.stride = out.columns;
  Pool::Buffer left = prepareLeft(product, packer, a);

  ptrdiff_t columnBytes = WordBytes * packer.depth;
  auto [kept, isPacked] =
      packedOperands().find(b, false, columnBytes * packer.padded(b.columns));
  Pool::Buffer scratch = pool.take(kept ? 0 : columnBytes * packer.panelWidth);
  for (int column = 0; column < b.columns; column += packer.panelWidth) {
    product.columns = std::min(packer.panelWidth, b.columns - column);
    std::byte *panel = kept ? kept + columnBytes * column : scratch.data();
    if (!isPacked)
      packer.packColumns(
          panel, packer.padded(product.columns),
          b.part(0, column, b.rows, product.columns).transposed());
    product.b = reinterpret_cast<float *>(panel);
    product.acc = acc ? acc + column : nullptr;
    product.out = out.as<float>() + column;
    simd::multiply(product);
  }
}

} // namespace attile::interpreter
