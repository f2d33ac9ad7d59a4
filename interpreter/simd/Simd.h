// The loops that the interpreter spends its time in. Each is written once, and
// Highway picks the build of it that suits the processor. They know nothing of
// programs: they take pointers and sizes.

#ifndef ATTILE_INTERPRETER_SIMD_SIMD_H
#define ATTILE_INTERPRETER_SIMD_SIMD_H

#include "interpreter/simd/Errands.h"
#include "runtime/Tensor.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

namespace attile::interpreter::simd {

/// Elementwise loops take this many adjacent elements at a time.
constexpr int Group = 16;
/// The bytes that a loop may touch past the end of an array marked "padded".
constexpr size_t Padding = Group * sizeof(int64_t);

constexpr int groupsIn(int elements) { return (elements + Group - 1) / Group; }

/// A pitch is the bytes from row to row.
struct Rows {
  std::byte *data;
  ptrdiff_t pitch;

  std::byte *operator[](ptrdiff_t row) const { return data + row * pitch; }
};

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

/// Where an operand's groups are. The strides count elements, and one of zero
/// repeats a group.
struct Slot {
  std::byte *data;
  ptrdiff_t down = 0;
  ptrdiff_t across = Group;
};

/// Applies an operation to `rows` by `groups` groups, in row-major order. So
/// where a result's rows are not whole groups, what spills from one is
/// overwritten by the next. For an operand that it does not take, pass `a`
/// again.
using Strip = void (*)(const Slot &out, const Slot &a, const Slot &b,
                       const Slot &c, int rows, int groups);

/// Where `strips()` has `op`; `wide` asks for its form on 64-bit lanes.
constexpr unsigned stripIndex(Op op, bool wide = false) {
  return 2 * static_cast<unsigned>(op) + (wide ? 1 : 0);
}

const Strip *strips();

inline Strip strip(Op op, bool wide = false) {
  return strips()[stripIndex(op, wide)];
}

/// One of `strips()`, and the numbers of its result and its operands.
struct Step {
  unsigned strip;
  int result, a, b, c;
};

/// Runs `steps` on registers of one element each (Scalars.cpp).
void runOnScalars(std::span<const Step> steps, uint64_t *registers);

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

/// These convert rows of elements to lanes, and back, and touch nothing else.
void widen(DType dtype, Rows lanes, Rows elements, int rows, int columns);
void narrow(DType dtype, Rows elements, Rows lanes, int rows, int columns);

/// The lane of one element, in its first bytes (Scalars.cpp).
uint64_t laneOf(DType dtype, const std::byte *element);

/// These work in place, on `count` elements and nothing beyond them.
void addFloats(float *sums, const float *terms, int count);
void scaleFloats(float *values, float factor, int count);

//===----------------------------------------------------------------------===//
// Moving elements (Shuffles.cpp)
//===----------------------------------------------------------------------===//

/// Copies `rows` runs of `bytes` bytes.
void copyRows(Rows to, Rows from, int rows, size_t bytes);

/// Fills each row with `columns` copies of the `size` bytes that start the same
/// row of `from`.
void fillRows(Rows to, Rows from, int rows, int columns, int size);

/// Transposes `rows` by `columns` elements of `size` bytes: 1, 2 or 4.
void transpose(Rows to, Rows from, int rows, int columns, int size);

/// The same for a size of 4. It fetches as much of any `errands` as it reads.
void transposeWords(Rows to, Rows from, int rows, int columns,
                    Errands *errands);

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
  const Depths *nonzero = nullptr;
  /// Padded, and `stride` apart from row to row.
  float *out;
  bool add;
  ptrdiff_t stride;
  Errands *errands;
  /// Whether to fetch as much of `errands` as it reads of `b`.
  bool streams = false;
};

void multiply(const Product &product);

/// Notes where along its depth each block of `a`'s rows is not zero, as in the
/// weights of a tile that a mask cuts. `a` is padded, and `found` has room for
/// one for each row. Returns whether leaving out the rest is worth it.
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

/// Returns whether any fade is not 1.
bool softmaxStep(const SoftmaxStep &step);

} // namespace attile::interpreter::simd

#endif // ATTILE_INTERPRETER_SIMD_SIMD_H
