// Packs a product's operands as simd::multiply wants them, and fetches the next
// ones while it works.

#include "interpreter/Dot.h"

#include "interpreter/PackedOperands.h"

#include <algorithm>
#include <cstring>

namespace attile::interpreter {
namespace {

constexpr ptrdiff_t WordBytes = 4;
/// This many rows of an operand stay in the L1 cache between two passes.
constexpr int Band = 16;
/// With no more rows than this, a product mostly waits for memory.
constexpr int ThinRows = 16;

int divideUp(int a, int b) { return (a + b - 1) / b; }

/// No hardware prefetcher follows rows that are a page or more apart.
simd::Upcoming upcoming(const Matrix &operand) {
  Matrix rows = operand.hasDenseRows() ? operand : operand.transposed();
  if (!rows.hasDenseRows())
    return {};
  return {rows.asRows(), rows.rows, rows.columns * sizeOf(rows.dtype)};
}

simd::Upcoming upcoming(std::byte *packed, size_t bytes) {
  constexpr int Run = 512;
  return {{packed, Run}, static_cast<int>(bytes / Run), Run};
}

/// Guesses that an operand in a caller's memory moves on as it last did.
std::optional<Tile> guessNext(const Tile &tile, const std::byte *&last) {
  auto now = reinterpret_cast<uintptr_t>(tile.data);
  auto before = reinterpret_cast<uintptr_t>(std::exchange(last, tile.data));
  if (tile.buffer || before == 0 || before == now)
    return std::nullopt;
  Tile next = tile;
  next.data = reinterpret_cast<std::byte *>(2 * now - before);
  return next;
}

/// Asks for an operand's rows some way ahead of their use, and then for those
/// of the next operand.
class Lookahead {
public:
  Lookahead(const Tile &operand, const std::optional<Tile> &next)
      : rest(upcoming(operand)) {
    if (!next) {
      rest.prefetch(Lead);
      return;
    }
    following = upcoming(*next);
    rest.first.data = rest.first[Lead];
    rest.rows -= Lead;
  }

  void advance(int rows) { (rest.rows > 0 ? rest : following).prefetch(rows); }

private:
  static constexpr int Lead = 2 * Band;
  simd::Upcoming rest, following;
};

/// One product. Its packing routines see an operand with its depth along its
/// columns: so `a` as it is, and `b` transposed.
class Multiplier {
public:
  Multiplier(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
             bool add)
      : pool(pool), streams(a.rows <= ThinRows && !b.buffer),
        // Panels that may be kept must suit any number of rows.
        unit(simd::productUnit(streams ? a.rows : ThinRows)), out(out), a(a),
        b(b), add(add), pairs(unit.pairs && b.dtype == DType::BF16),
        depth(wordsIn(b.rows)),
        // Even panels: a narrow one cannot keep the multipliers busy.
        panelWidth(unit.lanes * divideUp(divideUp(b.columns, unit.lanes),
                                         divideUp(b.columns, unit.panelLanes))),
        panelBytes(WordBytes * depth * panelWidth) {}

  void run(Trail &trail, simd::Errands &errands) {
    product.errands = &errands;
    Pool::Buffer packedLeft = prepareLeft();
    if (std::optional<Tile> next = guessNext(a, trail[Left]))
      errands.add(startOf(*next, Left, a.columns, WordBytes * depth * a.rows));
    std::optional<Tile> next = guessNext(b, trail[Right]);
    if (!streams)
      runByPanels(next);
    else if (b.hasDenseRows())
      streamRows({b, next});
    else
      streamColumns({b, next});
  }

private:
  int wordsIn(int elements) const {
    return pairs ? divideUp(elements, 2) : elements;
  }
  int padded(int width) const {
    return divideUp(width, unit.lanes) * unit.lanes;
  }

  /// Whether the elements are already words, adjacent in depth.
  bool hasRowsOfWords(const Matrix &operand) const {
    return operand.hasDenseRows() &&
           (operand.dtype == DType::F32 || (pairs && operand.columns % 2 == 0));
  }

  void convertRows(simd::Rows to, const Matrix &from) const {
    if (pairs || from.dtype == DType::F32)
      simd::copyRows(to, from.asRows(), from.rows,
                     from.part(0, 0, 1, from.columns).bytes());
    else
      simd::widenRows(from.dtype, to, from.asRows(), from.rows, from.columns);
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

  /// Writes a row of words for each step in depth.
  void packColumns(simd::Rows to, const Matrix &operand) const {
    if (Matrix steps = operand.transposed(); steps.hasDenseRows())
      return pairs
                 ? simd::pairRows(to, steps.asRows(), steps.rows, steps.columns)
                 : convertRows(to, steps);
    if (hasRowsOfWords(operand))
      return simd::transpose(to, operand.asRows(), operand.rows, depth,
                             WordBytes);
    Pool::Buffer words = pool.take(WordBytes * depth * Band);
    for (int top = 0; top < operand.rows; top += Band) {
      int rows = std::min(Band, operand.rows - top);
      packRows(words.data(), operand.part(top, 0, rows, operand.columns));
      simd::transpose({to.data + WordBytes * top, to.pitch},
                      {words.data(), WordBytes * depth}, rows, depth,
                      WordBytes);
    }
  }

  Matrix panelAt(int column) const {
    return b.part(0, column, b.rows, std::min(panelWidth, b.columns - column));
  }

  /// Room at `data` for `part` of `b`. Its padding is zeroed, because stray
  /// subnormals are slow on some processors.
  simd::Rows clearPanel(std::byte *data, const Matrix &part) const {
    simd::Rows panel{data, WordBytes * padded(part.columns)};
    if (part.columns % unit.lanes != 0)
      std::memset(data, 0, panel.pitch * wordsIn(part.rows));
    return panel;
  }

  /// Finds `left`, packing `a` if it must. Returns the memory for that.
  Pool::Buffer prepareLeft() {
    int perWord = pairs ? 2 : 1;
    // A caller's rows are often a multiple of 4096 bytes apart, and so compete
    // for the same few sets of the cache.
    if ((a.buffer || a.isDense()) &&
        (a.dtype == DType::F32 ||
         (hasRowsOfWords(a) && a.rowStride % perWord == 0))) {
      left = {a.data,        DType::F32, a.rows, depth, a.rowStride / perWord,
              a.columnStride};
      return {};
    }
    size_t bytes = WordBytes * depth * a.rows;
    auto [data, isPacked] = kept.find(a, Left, bytes);
    Pool::Buffer buffer;
    if (!data)
      data = (buffer = pool.take(bytes)).data();
    bool byColumns = !a.hasDenseRows() && a.rowStride == 1;
    left = byColumns
               ? Matrix::dense(data, DType::F32, depth, a.rows).transposed()
               : Matrix::dense(data, DType::F32, a.rows, depth);
    if (!isPacked && byColumns)
      packColumns({data, WordBytes * a.rows}, a);
    else if (!isPacked)
      packRows(data, a);
    return buffer;
  }

  /// The first `columns` columns of `operand`, or their `bytes` packed.
  simd::Upcoming startOf(const Tile &operand, Side side, int columns,
                         size_t bytes) {
    std::byte *packed = kept.peek(operand, side);
    return packed ? upcoming(packed, bytes)
                  : upcoming(operand.part(0, 0, operand.rows, columns));
  }

  /// Makes `product` speak of `a` from the element `row` of its depth on.
  void startAt(int row, int height) {
    product.rows = a.rows;
    product.depth = wordsIn(height);
    product.pairs = pairs;
    product.a = &left.get<float>(0, wordsIn(row));
    product.aRowStride = left.rowStride;
    product.aDepthStride = left.columnStride;
    product.add = add || row > 0;
    product.stride = out.columns;
  }

  /// Takes in the words of the panel that starts at `column`.
  void multiplyPanel(simd::Rows panel, int column) {
    product.columns = std::min(panelWidth, b.columns - column);
    product.b = reinterpret_cast<const float *>(panel.data);
    product.bStride = panel.pitch / WordBytes;
    product.out = out.as<float>() + column;
    product.panelsLeft = divideUp(b.columns - column, panelWidth);
    simd::multiply(product);
  }

  void runByPanels(const std::optional<Tile> &next) {
    auto [data, isPacked] =
        kept.find(b, Right, WordBytes * depth * padded(b.columns));
    Pool::Buffer scratch = pool.take(data ? 0 : panelBytes);
    Pool::Buffer depths = pool.take(a.rows * sizeof(simd::Depths));
    startAt(0, b.rows);
    if (auto *found = reinterpret_cast<simd::Depths *>(depths.data());
        simd::findNonzero(product, found))
      product.nonzero = found;
    for (int column = 0; column < b.columns; column += panelWidth) {
      Matrix part = panelAt(column);
      std::byte *panel =
          data ? data + WordBytes * depth * column : scratch.data();
      if (!isPacked)
        packColumns(clearPanel(panel, part), part.transposed());
      // Only one panel ahead: rows that are a power of two apart share few sets
      // of the cache, and would push each other out.
      simd::Upcoming &ahead = product.nextPanel = {};
      if (int after = column + panelWidth; after < b.columns && !b.buffer)
        ahead = isPacked ? upcoming(panel + panelBytes, panelBytes)
                         : upcoming(panelAt(after));
      else if (next)
        ahead = startOf(*next, Right, panelAt(0).columns, panelBytes);
      multiplyPanel({panel, WordBytes * padded(part.columns)}, column);
    }
  }

  // These two read `b` once, in the order of its memory. Each element sums in
  // the same order as it would by panels.

  void streamRows(Lookahead ahead) {
    int height = pairs ? 2 * Band : Band;
    int share = divideUp(height, divideUp(b.columns, panelWidth));
    bool inPlace = b.dtype == DType::F32 && b.columns % unit.lanes == 0;
    Pool::Buffer scratch = pool.take(WordBytes * Band * padded(b.columns));
    for (int row = 0; row < b.rows; row += height) {
      Matrix band = b.part(row, 0, std::min(height, b.rows - row), b.columns);
      simd::Rows words =
          inPlace ? band.asRows() : clearPanel(scratch.data(), band);
      if (!inPlace)
        packColumns(words, band.transposed());
      startAt(row, band.rows);
      for (int column = 0, asked = 0; column < b.columns;
           column += panelWidth, asked += share) {
        ahead.advance(std::min(share, height - asked));
        multiplyPanel({words.data + WordBytes * column, words.pitch}, column);
      }
    }
  }

  void streamColumns(Lookahead ahead) {
    Pool::Buffer scratch = pool.take(panelBytes);
    startAt(0, b.rows);
    for (int column = 0; column < b.columns; column += panelWidth) {
      Matrix part = panelAt(column);
      simd::Rows panel = clearPanel(scratch.data(), part);
      for (int at = 0, width = std::max(unit.lanes, 8); at < part.columns;
           at += width) {
        ahead.advance(width);
        packColumns(
            {panel.data + WordBytes * at, panel.pitch},
            part.part(0, at, part.rows, std::min(width, part.columns - at))
                .transposed());
      }
      multiplyPanel(panel, column);
    }
  }

  Pool &pool;
  PackedOperands &kept = PackedOperands::ofThisThread();
  const bool streams;
  const simd::ProductUnit unit;
  const Matrix &out;
  const Tile &a, &b;
  const bool add;
  const bool pairs;
  /// In words.
  const int depth;
  const int panelWidth;
  const size_t panelBytes;
  /// The words of `a`.
  Matrix left;
  simd::Product product{};
};

} // namespace

void expectNext(const Matrix &memory, const std::byte *&last,
                simd::Errands &errands) {
  if (memory.rows > 1 && memory.columns > 1)
    if (std::optional<Tile> next = guessNext({memory}, last))
      errands.add(upcoming(*next));
}

void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              bool add, Trail &trail, simd::Errands &errands) {
  Multiplier(pool, out, a, b, add).run(trail, errands);
}

} // namespace attile::interpreter
