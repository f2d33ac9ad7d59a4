// What a name can stand for while a kernel is traced.
//
// Only numbers and views exist at run time. Tuples, ranges, functions and the
// rest are the evaluator's own, and leave no trace in the IR.

#ifndef ATTILE_FRONTEND_OBJECTS_H
#define ATTILE_FRONTEND_OBJECTS_H

#include "dialect/Tile.h"
#include "frontend/Ast.h"

#include <limits>

namespace attile::frontend {
using llvm::ArrayRef;
using llvm::SmallVector;
using llvm::StringRef;
using Shape = SmallVector<int64_t, 4>;

/// In the order in which types promote. `F64` is the host's, and has no name.
enum class Element : uint8_t {
  Bool,
  I8,
  I32,
  I64,
  F8E4M3,
  F8E5M2,
  F16,
  BF16,
  F32,
  F64,
};
inline bool isFloat(Element type) { return type > Element::I64; }
inline bool isInteger(Element type) {
  return type != Element::Bool && !isFloat(type);
}
StringRef nameOf(Element type);
std::optional<Element> findElement(StringRef name);
unsigned bitsOf(Element type);
mlir::Type typeOf(Element type, mlir::MLIRContext *context);
Element elementOf(mlir::Type scalarOrTile);

/// The values that an integer may have, both ends included.
struct Interval {
  int64_t low = std::numeric_limits<int64_t>::min();
  int64_t high = std::numeric_limits<int64_t>::max();

  static Interval of(Element type);
  bool within(Interval outer) const {
    return outer.low <= low && high <= outer.high;
  }
  bool is(int64_t value) const { return low == value && high == value; }
  Interval hull(Interval other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
};

using tile::MaxIndex;
using tile::MaxTileElements;
constexpr Interval Indices{-MaxIndex, MaxIndex};
constexpr size_t MaxRank = 8;

struct Range;

/// A scalar or a tile.
struct Number {
  /// When the value becomes known.
  enum class Stage : uint8_t { Literal, Host, Device };

  Number(bool value = false)
      : type(Element::Bool), integer(value), bounds{value, value} {}
  Number(int64_t value) : integer(value), bounds{value, value} {}
  Number(int value) : Number(int64_t{value}) {}
  Number(double value) : type(Element::F64), real(value) {}
  Number(const void *) = delete;
  /// A value in a launch, of which only its type is known.
  explicit Number(mlir::Value value);

  bool isLiteral() const { return stage == Stage::Literal; }
  bool onDevice() const { return stage == Stage::Device; }
  ArrayRef<int64_t> shape() const {
    return onDevice() ? tile::shapeOf(ir.getType()) : ArrayRef<int64_t>();
  }
  bool isTile() const { return !shape().empty(); }

  Stage stage = Stage::Literal;
  Element type = Element::I64;
  /// A scalar like Python's own, which takes the type of the tile that it
  /// meets. Its integers have 64 bits; `type` is i32 where `bounds` allow that.
  bool weak = true;
  /// A literal's value, or a host scalar's in the call that is being traced.
  int64_t integer = 0;
  double real = 0;
  /// In the host part or in the launch. A literal has none.
  mlir::Value ir;
  Interval bounds;
  /// Where an index is valid, in its own shape. Null if it is everywhere.
  mlir::Value valid;
  /// Set if this is a range's `.index`, with any axes of size one added. Such
  /// an index reads a box, and needs no gather.
  std::shared_ptr<const Range> range;
};

struct Range {
  Number start, stop;
  int64_t size = 0;
};

/// `range(start, stop, step)`, or `tiles(start, stop, step)`.
struct Steps {
  Number start, stop, step;
  bool tiles = false, reversed = false;
};

struct Slice {
  std::optional<Number> start, stop, step;
};

/// A string. An f-string leaves holes for what is known only at run time.
struct Text {
  std::string literal;
  /// Each with its offset in `literal`.
  std::vector<std::pair<size_t, Number>> holes;

  Text &operator+=(const Text &other);
  Text &operator+=(StringRef other) { return *this += Text{other.str()}; }
  /// A format string with a `{}` for each hole.
  std::string format() const;
  /// With the values that host scalars have in this call.
  std::string render() const;
};

/// A view of an input or an allocation: first as the host part makes it, then
/// as a grid narrows it.
struct Tensor {
  struct Axis {
    /// The axis of `base`, or -1 if this one repeats.
    int source = -1;
    Number extent, step = 1;
    /// Set where a grid has indexed this axis away.
    std::optional<Number> fixed;
  };
  Element type = Element::F32;
  bool writable = false;
  /// A `host.input` or a `host.alloc`; and that itself or a `host.view` of it.
  mlir::Value base, host;
  std::vector<Number> origin;
  std::vector<Axis> axes;

  /// Whether a grid made this view. If so, it may have sliced `host`.
  bool local = false;
  mlir::Value sliced;
  /// The `axes` that the source sees, in its order.
  SmallVector<unsigned> order;

  size_t rank() const { return order.size(); }
  const Number &extent(size_t axis) const { return axes[order[axis]].extent; }
  std::string name() const;
};
using TensorRef = std::shared_ptr<const Tensor>;

struct Object;
struct Callable;
struct Frame;
using CallableRef = std::shared_ptr<const Callable>;

struct Tuple {
  std::vector<Object> items;
  /// A `record` names its items.
  std::vector<StringRef> fields;
};
struct Grid {
  Tuple axes;
};
struct Ragged {
  TensorRef starts;
  int64_t size = 0;
};
/// Its state is the evaluator's cell `cell`, since `step` changes it in place.
struct Softmax {
  size_t cell = 0;
  Element type = Element::F32;
};
/// An imported file, or with no frame, the language itself.
struct Namespace {
  Frame *frame = nullptr;
};
struct None {};
struct Ellipsis {};
/// What is left of a variable whose value could not follow the control flow. It
/// is an error only if it is read.
struct Unavailable {
  std::string reason;
};

struct Object : std::variant<None, Ellipsis, Number, Text, Element, Tuple,
                             Slice, Range, Steps, Grid, Ragged, TensorRef,
                             CallableRef, Softmax, Namespace, Unavailable> {
  using variant::variant;

  template <typename T>
  const T *as() const {
    return std::get_if<T>(this);
  }
  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(*this);
  }
};

/// For messages: "an int", "a (64, 128) tile of f16".
std::string describe(const Object &object);
std::string describe(ArrayRef<int64_t> shape);
/// As `print` shows it.
Text show(const Object &object);

/// Whether two objects are certainly the same.
bool identical(const Object &a, const Object &b);

/// Rebuilds `a` with `combine` of each pair of numbers in `a` and `b`. Gives
/// nothing if `combine` does, or if they differ in anything but numbers.
using Combine =
    llvm::function_ref<std::optional<Number>(const Number &, const Number &)>;
std::optional<Object> zipNumbers(const Object &a, const Object &b,
                                 Combine combine);
Object mapNumbers(const Object &object,
                  llvm::function_ref<Number(const Number &)> change);

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_OBJECTS_H
