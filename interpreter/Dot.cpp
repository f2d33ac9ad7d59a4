// Matrix products: packs the operands as simd::multiply wants them, and keeps
// packed operands that are used again, as a tile of keys is by each grid point.

#include "interpreter/Machine.h"

#include <sys/mman.h>

#include <algorithm>
#include <memory>

namespace attile::interpreter {
namespace {

constexpr ptrdiff_t WordBytes = 4;

enum Side : uint8_t { Left, Right };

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

  PackedOperands() { madvise(memory.get(), Capacity, MADV_HUGEPAGE); }

  void restart() { used = (used / Capacity + 2) * Capacity; }

  /// `tile` packed, or null.
  std::byte *peek(const Tile &tile, Side side) {
    const Entry &entry = entryOf(tile, side);
    // The margin keeps the left operand while the right one is packed.
    bool isKept = entry.describes(tile, side) && entry.keptAt &&
                  used + 2 * Largest <= *entry.keptAt + Capacity;
    return isKept ? at(*entry.keptAt) : nullptr;
  }

  Room find(const Tile &tile, Side side, size_t bytes) {
    if (std::byte *packed = peek(tile, side); packed || bytes > Largest)
      return {packed, packed != nullptr};
    Entry &entry = entryOf(tile, side);
    bool isSoon = entry.describes(tile, side) && !entry.keptAt &&
                  met - entry.metAt <= Reach;
    entry = {tile, tile.stamp, side, met, std::nullopt};
    if (!isSoon) {
      // A tile in a buffer is seldom seen again, and would not have been kept.
      met += tile.buffer ? 0 : bytes;
      return {};
    }
    if (used % Capacity + bytes > Capacity)
      used += Capacity - used % Capacity;
    entry.keptAt = std::exchange(used, used + (bytes + 63) / 64 * 64);
    return {at(*entry.keptAt), false};
  }

private:
  static constexpr int Bits = 12;
  static constexpr uint64_t HugePage = 2 << 20;
  static constexpr uint64_t Capacity = 4 * HugePage;
  static constexpr uint64_t Largest = Capacity / 16;
  static constexpr uint64_t Reach = Capacity - 2 * Largest;

  struct Entry {
    Matrix matrix;
    uint64_t stamp;
    Side side;
    uint64_t metAt;
    std::optional<uint64_t> keptAt;

    bool describes(const Tile &tile, Side asked) const {
      return stamp == tile.stamp && side == asked && matrix == tile;
    }
  };

  struct alignas(HugePage) Memory : std::array<std::byte, Capacity> {};

  Entry &entryOf(const Tile &tile, Side side) {
    uint64_t hash =
        (reinterpret_cast<uintptr_t>(tile.data) + 4 * tile.rowStride + side) *
        0x9E3779B97F4A7C15;
    return entries[(hash ^ hash >> 29) * 0xBF58476D1CE4E5B9 >> (64 - Bits)];
  }

  std::byte *at(uint64_t position) { return &(*memory)[position % Capacity]; }

  std::vector<Entry> entries{1 << Bits};
  /// Running totals of the bytes that were met for the first time, and kept.
  uint64_t met = 0;
  uint64_t used = 0;
  std::unique_ptr<Memory> memory = std::make_unique_for_overwrite<Memory>();
};

PackedOperands &packedOperands() {
  thread_local PackedOperands operands;
  return operands;
}

/// Guesses that an operand in a caller's memory moves on by as much as it last
/// did. No hardware prefetcher follows rows that are a page or more apart.
simd::Upcoming guessNext(Tile tile, Side side, size_t packedBytes,
                         Trail &trail) {
  auto now = reinterpret_cast<uintptr_t>(tile.data);
  auto before =
      reinterpret_cast<uintptr_t>(std::exchange(trail[side], tile.data));
  if (tile.buffer || before == 0 || before == now)
    return {};
  tile.data = reinterpret_cast<std::byte *>(2 * now - before);
  constexpr int Run = 512;
  if (std::byte *packed = packedOperands().peek(tile, side))
    return {{packed, Run}, static_cast<int>(packedBytes / Run), Run};
  Matrix rows = tile.hasDenseRows() ? tile : tile.transposed();
  if (!rows.hasDenseRows())
    return {};
  return {rows.asRows(), rows.rows, rows.columns * sizeOf(rows.dtype)};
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
  auto [data, isPacked] = packedOperands().find(a, Left, bytes);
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
              bool add, Trail &trail) {
  Packer packer(pool, b);
  simd::Product product{a.rows, 0, packer.depth, packer.pairs};
  product.stride = out.columns;
  Pool::Buffer left = prepareLeft(product, packer, a);

  ptrdiff_t columnBytes = WordBytes * packer.depth;
  size_t bytes = columnBytes * packer.padded(b.columns);
  auto [kept, isPacked] = packedOperands().find(b, Right, bytes);
  product.upcoming = {guessNext(a, Left, columnBytes * a.rows, trail),
                      guessNext(b, Right, bytes, trail)};
  Pool::Buffer scratch = pool.take(kept ? 0 : columnBytes * packer.panelWidth);
  for (int column = 0; column < b.columns; column += packer.panelWidth) {
    product.columns = std::min(packer.panelWidth, b.columns - column);
    std::byte *panel = kept ? kept + columnBytes * column : scratch.data();
    if (!isPacked)
      packer.packColumns(
          panel, packer.padded(product.columns),
          b.part(0, column, b.rows, product.columns).transposed());
    product.b = reinterpret_cast<float *>(panel);
    product.out = out.as<float>() + column;
    product.acc = add ? product.out : nullptr;
    product.panelsLeft = divideUp(b.columns - column, packer.panelWidth);
    simd::multiply(product);
  }
}

} // namespace attile::interpreter
