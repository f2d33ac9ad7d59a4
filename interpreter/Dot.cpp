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

/// A panel whose rows span no more than this stays in the L1 cache where it is.
constexpr ptrdiff_t NearBytes = 32 << 10;

/// How far an operand is guessed to move, if it is worth fetching.
ptrdiff_t stepAfter(const Tile &operand, Trail &trail) {
  return operand.buffer || operand.isFetched ? 0
                                             : trail.stepAfter(operand.data);
}

/// One product. Its packing routines see an operand with its depth along its
/// columns: so `a` as it is, and `b` transposed.
class Multiplier {
public:
  Multiplier(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
             bool add, simd::Errands &errands)
      : pool(pool), errands(errands), streams(a.rows <= ThinRows),
        // Panels that may be kept must suit any number of rows.
        unit(simd::productUnit(streams ? a.rows : ThinRows)), out(out), a(a),
        b(b), add(add), pairs(unit.pairs && b.dtype == DType::BF16),
        depth(wordsIn(b.rows)), panelWidth(evenPanelWidth()),
        panelBytes(WordBytes * depth * panelWidth) {}

  void run(Trails &trails) {
    product.errands = &errands;
    Pool::Buffer packedLeft = prepareLeft();
    if (ptrdiff_t step = stepAfter(a, trails[Left]))
      expect(step, a, Left, a.columns, WordBytes * depth * a.rows);
    ptrdiff_t step = stepAfter(b, trails[Right]);
    if (!streams)
      return runByPanels(step);
    if (step != 0)
      addErrand(errands, movedBy(step, b), step < 0);
    if (b.hasDenseRows())
      streamRows();
    else
      streamColumns();
  }

private:
  int wordsIn(int elements) const {
    return pairs ? divideUp(elements, 2) : elements;
  }
  int padded(int width) const { return (width + unit.lanes - 1) & -unit.lanes; }

  /// A narrow panel cannot keep the multipliers busy, so they share evenly.
  int evenPanelWidth() const {
    return padded(
        b.columns <= unit.panelLanes
            ? b.columns
            : divideUp(b.columns, divideUp(b.columns, unit.panelLanes)));
  }

  /// Whether the elements are already words, adjacent in depth.
  bool hasRowsOfWords(const Matrix &operand) const {
    return operand.hasDenseRows() &&
           (operand.dtype == DType::F32 || (pairs && operand.columns % 2 == 0));
  }

  void convertRows(simd::Rows to, const Matrix &from) const {
    if (pairs)
      simd::copyRows(to, from.asRows(), from.rows,
                     from.part(0, 0, 1, from.columns).bytes());
    else
      simd::widen(from.dtype, to, from.asRows(), from.rows, from.columns);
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
    simd::Errands *fetched = streams ? &errands : nullptr;
    if (Matrix steps = operand.transposed(); steps.hasDenseRows())
      return pairs
                 ? simd::pairRows(to, steps.asRows(), steps.rows, steps.columns)
                 : convertRows(to, steps);
    if (hasRowsOfWords(operand))
      return simd::transposeWords(to, operand.asRows(), operand.rows, depth,
                                  fetched);
    Pool::Buffer words = pool.take(WordBytes * depth * Band);
    for (int top = 0; top < operand.rows; top += Band) {
      int rows = std::min(Band, operand.rows - top);
      packRows(words.data(), operand.part(top, 0, rows, operand.columns));
      simd::transposeWords({to.data + WordBytes * top, to.pitch},
                           {words.data(), WordBytes * depth}, rows, depth,
                           fetched);
    }
  }

  Matrix panelAt(int column) const {
    return b.part(0, column, b.rows, std::min(panelWidth, b.columns - column));
  }

  /// Room at `data` for `part` of `b`. Its padding is zeroed, because stray
  /// subnormals are slow on some processors.
  simd::Rows clearPanel(std::byte *data, const Matrix &part) const {
    simd::Rows panel{data, WordBytes * padded(part.columns)};
    if (padded(part.columns) != part.columns)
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

  /// Fetches the first `columns` columns of what is `step` bytes from
  /// `operand`, or their `bytes` packed.
  void expect(ptrdiff_t step, const Tile &operand, Side side, int columns,
              size_t bytes) {
    Tile next = operand.viewedAs(movedBy(step, operand));
    if (std::byte *packed = kept.peek(next, side))
      errands.add(packed, 0, 1, static_cast<ptrdiff_t>(bytes));
    else
      addErrand(errands, next.part(0, 0, next.rows, columns));
  }

  /// Whether the rows of `b` will do as rows of panels.
  bool needsNoPacking() const {
    return b.dtype == DType::F32 && b.hasDenseRows() &&
           (b.buffer || padded(b.columns) == b.columns);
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

    simd::multiply(product);
  }

  void runByPanels(ptrdiff_t step) {
    startAt(0, b.rows);
    Pool::Buffer depths = pool.take(a.rows * sizeof(simd::Depths));
    if (auto *found = reinterpret_cast<simd::Depths *>(depths.data());
        a.buffer && simd::findNonzero(product, found))
      product.nonzero = found;
    if (needsNoPacking() && std::abs(b.asRows().pitch) * depth <= NearBytes) {
      if (step != 0)
        addErrand(errands, movedBy(step, b));
      return multiplyPanels(b.asRows());
    }

    auto [data, isPacked] =
        kept.find(b, Right, WordBytes * depth * padded(b.columns));
    Pool::Buffer scratch = pool.take(data ? 0 : panelBytes);
    for (int column = 0; column < b.columns; column += panelWidth) {
      Matrix part = panelAt(column);
      std::byte *panel =
          data ? data + WordBytes * depth * column : scratch.data();
      if (!isPacked)
        packColumns(clearPanel(panel, part), part.transposed());
      // Only one panel ahead: rows that are a power of two apart share few sets
      // of the cache, and would push each other out.
      int after = column + panelWidth;
      if (after >= b.columns && step != 0)
        expect(step, b, Right, panelAt(0).columns, panelBytes);
      else if (after < b.columns && !b.buffer && !b.isFetched && isPacked)
        errands.add(panel + panelBytes, 0, 1, panelBytes);
      else if (after < b.columns && !b.buffer && !b.isFetched)
        addErrand(errands, panelAt(after));
      multiplyPanel({panel, WordBytes * padded(part.columns)}, column);
    }
  }

  /// Takes in all the panels, which lie side by side.
  void multiplyPanels(simd::Rows words) {
    for (int column = 0; column < b.columns; column += panelWidth)
      multiplyPanel({words.data + WordBytes * column, words.pitch}, column);
  }

  // These two read `b` once, in the order of its memory, and fetch as much as
  // they read. Each element sums in the same order as it would by panels.

  void streamRows() {
    product.streams = true;
    if (needsNoPacking()) {
      startAt(0, b.rows);
      return multiplyPanels(b.asRows());
    }
    int height = pairs ? 2 * Band : Band;
    Pool::Buffer scratch = pool.take(WordBytes * Band * padded(b.columns));
    for (int row = 0; row < b.rows; row += height) {
      Matrix band = b.part(row, 0, std::min(height, b.rows - row), b.columns);
      simd::Rows words = clearPanel(scratch.data(), band);
      packColumns(words, band.transposed());
      startAt(row, band.rows);
      multiplyPanels(words);
    }
  }

  void streamColumns() {
    Pool::Buffer scratch = pool.take(panelBytes);
    startAt(0, b.rows);
    for (int column = 0; column < b.columns; column += panelWidth) {
      Matrix part = panelAt(column);
      simd::Rows panel = clearPanel(scratch.data(), part);
      packColumns(panel, part.transposed());
      multiplyPanel(panel, column);
    }
  }

  Pool &pool;
  simd::Errands &errands;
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
  const ptrdiff_t panelBytes;
  /// The words of `a`.
  Matrix left;
  simd::Product product;
};

} // namespace

void multiply(Pool &pool, const Matrix &out, const Tile &a, const Tile &b,
              bool add, Trails &trails, simd::Errands &errands) {
  Multiplier(pool, out, a, b, add, errands).run(trails);
}

} // namespace attile::interpreter
