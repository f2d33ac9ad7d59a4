// A launch, decoded: a flat list of instructions on numbered registers.
//
// Each SSA value has a register. Control flow is jumps, so a position in the
// list and the registers are all that a paused run consists of.

#ifndef ATTILE_INTERPRETER_PROGRAM_H
#define ATTILE_INTERPRETER_PROGRAM_H

#include "interpreter/simd/Simd.h"
#include "runtime/Failure.h"
#include "runtime/Tensor.h"

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace attile::interpreter {

using Reg = int32_t;
using Regs = std::vector<Reg>;
constexpr Reg NoReg = -1;

/// What a register holds.
struct RegisterType {
  enum class Kind : uint8_t { Scalar, Tile, View, Window };
  Kind kind = Kind::Scalar;
  DType dtype = DType::I32;
  /// A view's has the right rank, and no meaning otherwise.
  std::vector<int64_t> shape;
  /// The shape as a Matrix.
  int rows = 1;
  int columns = 1;
  /// A view's place among the program's views.
  int view = -1;
  /// How a tile was made: from one number, by repeating a row or a column, or
  /// in some other way.
  enum class Pattern : uint8_t { Uniform, Lines, Free };
  Pattern pattern = Pattern::Free;
  /// A uniform tile's integer, if that is a constant.
  std::optional<uint64_t> constant;
};

/// A view, or a slice of it, as the program names it.
struct ViewInfo {
  int operand;
  bool isSlice;
};

struct Parameter {
  Reg reg;
  std::string name;
  bool isWritten = false;
};

/// The operands of the tile dialect's AccessOpInterface.
struct Box {
  Reg view;
  Regs indices;
  Regs stops;
  std::vector<int> axes;
  std::vector<int64_t> shape;
};

namespace op {

// Control. A target is a position in the program.

struct Jump {
  int target;
};
/// Goes on if `condition` holds. Both ways start with a Drop.
struct Branch {
  Reg condition;
  int otherwise;
};
/// A Branch on `counter < stop`.
struct LoopTest {
  Reg counter, stop;
  int otherwise;
};
struct LoopStep {
  Reg counter, step;
  int target;
};
/// Assigns all of `to` at once.
struct Move {
  Regs to, from;
  /// Whether any of `to` is also among `from`.
  bool overlaps;
};
/// Does nothing but release the tiles that one way of a branch does not need.
struct Drop {};

// Memory.

struct Extent {
  Reg result, view;
  int axis;
};
struct Slice {
  Reg result, view;
  int axis;
  Reg start, stop;
};
struct Load {
  Reg result;
  Box box;
};
struct Store {
  Reg value;
  Box box;
  bool add;
};
/// The operands that a gather and a scatter share.
struct Positions {
  Reg view, valid;
  Regs indices;
};
struct Gather {
  Reg result;
  Positions at;
};
struct Scatter {
  Reg value;
  Positions at;
  bool add;
};

// Shapes.

/// Dense elements, or one that fills the tile.
struct Constant {
  Reg result;
  std::vector<std::byte> elements;
};
struct Splat {
  Reg result, source;
};
/// Swaps rows and columns.
struct Transpose {
  Reg result, source;
};
/// Any broadcast, transpose or slice: axis `i` of the result takes `steps[i]`
/// steps along axis `axes[i]` of the source, from the corner `offsets`.
struct Restride {
  Reg result, source;
  std::vector<int> axes;
  std::vector<int64_t> steps, offsets;
};
struct Reshape {
  Reg result, source;
};
struct Concat {
  Reg result;
  Regs parts;
  int axis;
};

// Arithmetic.

/// Elementwise operations on one shape, fused. Steps name *slots*: first the
/// inputs, then the outputs, then `temporaries` more. But on scalars, they name
/// registers.
struct Chain {
  using Step = simd::Step;
  /// Wherever the bool input `input` is false, only the inputs `others` matter.
  struct Gate {
    int input;
    std::vector<int> others;
  };
  Regs inputs, outputs;
  int temporaries = 0;
  std::vector<Step> steps;
  std::vector<Gate> gates;
  /// Whether it is long enough that equal rows and columns should be found
  /// first, and computed once.
  bool seeksRepeats = false;
  bool isOnScalars = false;
};
struct Dot {
  Reg result, a, b, acc;
  /// A GPU may round the operands.
  bool tf32;
};
struct Reduce {
  Reg result, source;
  int axis;
  unsigned strip;
};
struct Cumsum {
  Reg result, source;
  int axis;
  unsigned strip;
};
struct SoftmaxStep {
  Reg weights, newShift, newSum, newAcc;
  Reg scores, shift, sum, acc, keep, scale;
  int limit;
};

// Debugging.

struct Assert {
  Reg condition;
  std::string format;
  Regs values;
  ErrorKind kind;
};
struct Print {
  std::string format;
  Regs values;
  /// If this is a probe, and so prints nothing, its number.
  int probe = -1;
};

// A Machine pauses at each of the rest, for whoever drives it to carry out.

/// Its body follows, up to an End.
struct Grid {
  Regs indices, extents;
  int trend;
};
/// Starts the program's roles.
struct Fork {};
/// Ends a grid point, a role, or a launch that has neither.
struct End {};

/// An operation of the sched dialect, with its operands and results in the
/// dialect's order, less the ring.
struct Sched {
  enum class Kind : uint8_t {
    GroupId,
    BlockId,
    BlockCount,
    Draw,
    Advance,
    Wait,
    Arrive,
    Meet,
    Fence,
    Window,
    Read,
    Write,
    Gather,
    Scatter,
    CopyIn,
    GatherIn,
    CopyOut,
    CopyWait,
    Dot,
    DotWait,
  };
  /// The dialect's name for each kind.
  static constexpr std::array<std::string_view, 20> Names{
      "group_id",  "block_id", "block_count", "draw",    "advance",
      "wait",      "arrive",   "meet",        "fence",   "window",
      "read",      "write",    "gather",      "scatter", "copy_in",
      "gather_in", "copy_out", "copy_wait",   "dot",     "dot_wait"};
  Kind kind;
  Regs results, operands;
  int ring = -1;
  /// Its one flag, if it has one: `free`, `pass`, `transposed` or `add`.
  bool flag = false;
  /// A meeting's `groups`, a wait's `pending`, a window's `padded`, a copy's
  /// `row`, or a number for the layout of the tile that is read or written.
  int count = 0;
  std::optional<Box> box;
};

} // namespace op

using Operation =
    std::variant<op::Jump, op::Branch, op::LoopTest, op::LoopStep, op::Move,
                 op::Drop, op::Extent, op::Slice, op::Load, op::Store,
                 op::Gather, op::Scatter, op::Constant, op::Splat,
                 op::Transpose, op::Restride, op::Reshape, op::Concat,
                 op::Chain, op::Dot, op::Reduce, op::Cumsum, op::SoftmaxStep,
                 op::Assert, op::Print, op::Grid, op::Fork, op::End, op::Sched>;

/// The one operation of a Chain that was left apart.
struct Lone {
  simd::Op op;
  Reg result;
  Regs operands;
  /// Whether it may wrap around, on the way to an index.
  bool indexes;
};

struct Instruction {
  Operation operation;
  /// The tiles that it reads and writes, and those that nothing reads after it.
  Regs reads, writes, dying;
  std::vector<SourceLocation> where;
  std::optional<Lone> lone;
};

struct Ring {
  std::string name;
  DType dtype;
  int rows, columns;
  bool isMatrix;
  int slots, writers, readers;
  std::optional<int> offset;
  size_t slotBytes;
};

struct Role {
  std::string name;
  int groups;
  int entry;
};

struct Program {
  std::vector<RegisterType> types;
  /// Each scalar register's first contents: the constants.
  std::vector<uint64_t> scalars;
  std::vector<Parameter> parameters;
  std::vector<ViewInfo> views;
  std::vector<Instruction> code;
  std::vector<Ring> rings;
  std::vector<Role> roles;
  bool prints = false;
};

/// Fills in each instruction's `dying`.
void findLastUses(Program &program);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_PROGRAM_H
