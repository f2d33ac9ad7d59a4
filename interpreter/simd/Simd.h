// The loops that the interpreter spends its time in. Each is written once, and
// Highway picks the build of it that suits the processor. They know nothing of
// programs: they take pointers and sizes.

#ifndef ATTILE_INTERPRETER_SIMD_SIMD_H
#define ATTILE_INTERPRETER_SIMD_SIMD_H

#include "runtime/Tensor.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace attile::interpreter::simd {

/// The bytes that a loop may touch past the end of an array marked "padded".
constexpr size_t Padding = 64;

//===----------------------------------------------------------------------===//
// Elementwise operations (Strips.cpp)
//===----------------------------------------------------------------------===//

/// What an operation takes. It computes on *lanes*: f32 for every float type,
/// 64 bits for i64, and 32 bits for the other integers.
enum class Domain : uint8_t {
  Float,
  Signed,
  Unsigned,
  Bits, ///< Lanes whose sign does not matter.
  Byte, ///< One-byte elements, as stored.
  Half, ///< Two-byte elements, as stored.
};

enum class Op : uint8_t {
#define ELEMENTWISE(Id, name, domain, expression) Id,
#include "interpreter/simd/Elementwise.def"
};

/// Applies an operation to `count` elements. Operands that it does not take
/// must still be readable: pass `a` again.
using Strip = void (*)(void *out, const void *a, const void *b, const void *c,
                       size_t count);

/// Where `strips()` has `op`; `wide` asks for its form on 64-bit lanes.
constexpr unsigned stripIndex(Op op, bool wide = false) {
  return 2 * static_cast<unsigned>(op) + (wide ? 1 : 0);
}

const Strip *strips();

inline Strip strip(Op op, bool wide = false) {
  return strips()[stripIndex(op, wide)];
}

/// How a type that is narrower than its lane gets there and back.
struct Conversions {
  Op widen;
  Op narrow;
};

constexpr std::optional<Conversions> conversionsOf(DType dtype) {
  switch (dtype) {
  case DType::Bool:
    return Conversions{Op::WidenBool, Op::NarrowBool};
  case DType::I8:
    return Conversions{Op::WidenI8, Op::NarrowI8};
  case DType::F8E4M3:
    return Conversions{Op::WidenE4M3, Op::NarrowE4M3};
  case DType::F8E5M2:
    return Conversions{Op::WidenE5M2, Op::NarrowE5M2};
  case DType::F16:
    return Conversions{Op::WidenF16, Op::NarrowF16};
  case DType::BF16:
    return Conversions{Op::WidenBF16, Op::NarrowBF16};
  default:
    return std::nullopt;
  }
}

/// Converts `count` adjacent elements to lanes, and back.
void widen(DType dtype, void *lanes, const void *elements, size_t count);
void narrow(DType dtype, void *elements, const void *lanes, size_t count);

//===----------------------------------------------------------------------===//
// Moving elements (Shuffles.cpp). A pitch is the bytes from row to row.
//===----------------------------------------------------------------------===//

struct Rows {
  std::byte *data;
  ptrdiff_t pitch;

  std::byte *operator[](ptrdiff_t row) const { return data + row * pitch; }
};

/// Converts each row to lanes (Strips.cpp).
void widenRows(DType dtype, Rows to, Rows from, int rows, int columns);

/// Copies `rows` runs of `bytes` bytes.
void copyRows(Rows to, Rows from, int rows, size_t bytes);

/// Fills each row with `columns` copies of the `size` bytes that start the same
/// row of `from`.
void fillRows(Rows to, Rows from, int rows, int columns, int size);

/// Transposes `rows` by `columns` elements of `size` bytes: 1, 2 or 4.
void transpose(Rows to, Rows from, int rows, int columns, int size);

/// Sets each word of `to` to the one of `from`, which is padded, at the row and
/// the column that are listed for it. It is quick if neighbours pick nearby.
void pickWords(Rows to, Rows from, std::span<const int> rows,
               std::span<const int> columns);

/// Zips each two rows of 16-bit elements into one row of words. An odd last row
/// is paired with zeros.
void pairRows(Rows to, Rows from, int rows, int columns);

//===----------------------------------------------------------------------===//
// Matrix products (Products.cpp)
//===----------------------------------------------------------------------===//

struct ProductUnit {
  int lanes;      ///< The f32 lanes of a vector.
  int panelLanes; ///< The widest panel that `multiply` takes.
  bool pairs;     ///< Whether it can multiply pairs of bf16.
};

/// For products of `rows` rows.
ProductUnit productUnit(int rows);

/// Memory that will be wanted soon: `rows` runs of `bytes`.
struct Upcoming {
  Rows first{};
  int rows = 0;
  int bytes = 0;

  /// Asks the L2 cache for the next `count` runs.
  void prefetch(int count) {
    for (; count > 0 && rows > 0; --count, --rows, first.data += first.pitch) {
      for (int at = 0; at < bytes; at += 64)
        __builtin_prefetch(first.data + at, 0, 2);
      __builtin_prefetch(first.data + bytes - 1, 0, 2);
    }
  }
};

/// What the next product is to fetch while its multipliers are busy.
class Errands {
public:
  /// With too many, the oldest is forgotten.
  void add(const Upcoming &errand) {
    queue[end++ % queue.size()] = errand;
    begin += end - begin > queue.size() ? 1 : 0;
  }

  int rows() const {
    int total = 0;
    for (size_t i = begin; i < end; ++i)
      total += queue[i % queue.size()].rows;
    return total;
  }

  /// Asks for up to `count` runs of the oldest.
  void prefetch(int count) {
    if (begin == end)
      return;
    Upcoming &oldest = queue[begin % queue.size()];
    oldest.prefetch(count);
    begin += oldest.rows == 0 ? 1 : 0;
  }

private:
  std::array<Upcoming, 8> queue;
  size_t begin = 0, end = 0;
};

/// The words from `first` up to `stop`.
struct Depths {
  int first;
  int stop;
};

/// `out = a @ b`, or `out += a @ b`, for one panel of `b`'s columns. The
/// operands are 32-bit *words*: an f32, or with `pairs` two bf16 that are
/// adjacent in depth.
struct Product {
  int rows;
  int columns;
  int depth; ///< In words.
  bool pairs;
  const float *a;
  ptrdiff_t aRowStride;
  ptrdiff_t aDepthStride;
  /// `depth` rows, each readable for `columns` rounded up to vectors.
  const float *b;
  ptrdiff_t bStride;
  /// Null, or what `findNonzero` gave.
  const Depths *nonzero;
  /// Padded, and `stride` apart from row to row.
  float *out;
  bool add;
  ptrdiff_t stride;
  /// Fetched a little at a time: the next panel during this one, and the
  /// errands during this one and the rest of `panelsLeft`.
  Upcoming nextPanel;
  Errands *errands;
  int panelsLeft;
};

void multiply(Product &product);

/// Notes where along its depth each block of `a`'s rows is not zero, as in the
/// weights of a tile that a mask cuts. `found` has room for one for each row.
/// Returns whether leaving out the rest is worth it.
bool findNonzero(const Product &product, Depths *found);

//===----------------------------------------------------------------------===//
// The softmax step (Softmax.cpp)
//===----------------------------------------------------------------------===//

/// The rows that `softmaxStep` works on together, at most.
constexpr int SoftmaxBand = 16;

/// `tile.softmax_step` without its mask and accumulator. Every array is dense
/// and padded.
struct SoftmaxStep {
  int rows;
  int columns;
  const float *scores;
  float scale;
  /// How far a row's maximum may pass its shift before the shift moves.
  float margin;
  const float *shift;
  const float *sum;
  DType weightType;
  std::byte *weights;
  float *newShift;
  float *newSum;
  float *fade;
  /// Room for SoftmaxBand rows.
  float *scratch;
};

void softmaxStep(const SoftmaxStep &step);

} // namespace attile::interpreter::simd

#endif // ATTILE_INTERPRETER_SIMD_SIMD_H
