// The host part of a specialised kernel: a straight-line scalar program that
// checks a call's arguments, sizes its results and describes its launches.
//
// A call goes:
//
//   Evaluation call(plan, inputs, processors);      // touches no data
//   if (!call.applies()) ...                        // specialise again
//   if (auto failure = call.failure()) ...          // a host `assert` failed
//   for each allocation i: buffers[i] = call.allocation(i), given memory and
//                          filled with call.fill(i)
//   for each launch l:     call.operands(l, buffers, operands), and run it

#ifndef ATTILE_RUNTIME_PLAN_H
#define ATTILE_RUNTIME_PLAN_H

#include "runtime/Failure.h"
#include "runtime/Processors.h"
#include "runtime/Tensor.h"

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace attile {

/// Plain data, which compiled libraries store: add to an enum only at its end.
struct Plan {
  /// Registers are numbered: first `constants`, then one for each instruction.
  /// Each holds an int64, a bool as 0 or 1, or the bits of a double.
  using Register = std::uint32_t;

  enum class Opcode : std::uint8_t {
    // `a` numbers an input, and `b` an axis.
    IntInput,
    FloatInput,
    Extent,
    ProcessorCount,
    ForGpu,
    /// Unless `a`, the plan does not apply.
    Guard,
    /// Unless `a`, the call fails with `checks[b]`.
    Check,
    // Arithmetic on the registers `a`, `b` and `c`.
    Select,
    Add,
    Subtract,
    Multiply,
    FloorDivide,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Equal,
    Less,
    ToFloat,
    ToInt,
    FloatAdd,
    FloatSubtract,
    FloatMultiply,
    FloatDivide,
    FloatMinimum,
    FloatMaximum,
    FloatPower,
    FloatEqual,
    FloatLess,
    /// The function of one double that is numbered `b`, applied to `a`.
    FloatFunction,
  };
  struct Instruction {
    Opcode opcode = Opcode::Guard;
    Register a = 0, b = 0, c = 0;
  };

  /// The number of a `FloatFunction`, such as "sqrt", if there is one.
  static std::optional<std::uint32_t> findFunction(std::string_view name);
  static std::size_t functionCount();

  struct Scalar {
    enum class Type : std::uint8_t { Bool, Int, Float };
    Type type = Type::Int;
    Register value = 0;
  };

  struct Check {
    /// A format string with one `{}` for each value.
    std::string format;
    std::vector<Scalar> values;
    std::vector<SourceLocation> where;
  };

  struct Allocation {
    /// The variable that holds it.
    std::string name;
    DType dtype = DType::F32;
    std::vector<Register> shape;
    /// What every element must hold before the first launch, if anything.
    std::optional<Scalar> fill;
    /// Whether the kernel returns it. If not, it is a workspace.
    bool isResult = false;
  };

  /// An axis of a view, which takes every `step`th element of the axis `source`
  /// of the tensor behind it. An axis that repeats has a `source` of -1.
  struct ViewAxis {
    int source = -1;
    Register extent = 0, step = 0;
  };
  struct View {
    /// The first element: an index for each axis of the tensor behind it.
    std::vector<Register> origin;
    std::vector<ViewAxis> axes;
  };

  /// An operand of a launch, or what the kernel returns.
  struct Value {
    enum class Kind : std::uint8_t { None, Scalar, Input, Allocation, Tuple };
    Kind kind = Kind::None;
    /// The variable that the source passes or returns, if it is one.
    std::string name;
    Scalar scalar;
    /// Which input tensor, or which allocation.
    std::uint32_t index = 0;
    /// Only a launch's operand may be a view, and only a result a tuple.
    std::optional<View> view;
    std::vector<Value> items;
  };

  struct Launch {
    /// The name of its `tile.launch`.
    std::string symbol;
    std::vector<Value> operands;
    /// Absent if the number of grid points is known only on the device.
    std::optional<Register> points;
    std::vector<SourceLocation> where;
  };

  std::vector<std::int64_t> constants;
  std::vector<Instruction> instructions;
  std::vector<Check> checks;
  std::vector<Allocation> allocations;
  std::vector<Launch> launches;
  Value result;
};

/// A plan's scalars for one call. It refers to the plan and to the inputs.
class Evaluation {
public:
  /// `inputs` are as `frontend::specialize` orders them, with the element types
  /// and ranks that the plan was made for. A bool is an integer, and a float
  /// may be one. Tensors need data and strides only for `operands`.
  Evaluation(const Plan &plan, std::span<const Operand> inputs,
             Processors processors);

  /// False if a guard failed: the call needs another specialisation.
  bool applies() const { return stopped != Plan::Opcode::Guard; }
  /// The check that failed, if any. The rest needs `applies()` and no failure.
  std::optional<Failure> failure() const;

  /// The allocation's type and shape, with row-major strides and no data.
  TensorView allocation(std::size_t index) const;
  /// An integer or a double, to be converted to the allocation's type.
  std::optional<Operand> fill(std::size_t index) const;

  /// The number of grid points, if it is known. With none, skip the launch.
  std::optional<std::int64_t> points(std::size_t launch) const;
  /// Replaces `operands` with the launch's. `buffers` has a tensor for each
  /// allocation, of its type and shape but of any strides.
  void operands(std::size_t launch, std::span<const TensorView> buffers,
                std::vector<Operand> &operands) const;

  /// An integer or a double.
  Operand scalar(Plan::Scalar scalar) const;
  /// What each register holds.
  const std::vector<std::int64_t> &values() const { return registers; }

private:
  TensorView viewOf(const TensorView &tensor, const Plan::View &view) const;

  const Plan *plan;
  std::span<const Operand> inputs;
  std::vector<std::int64_t> registers;
  /// The instruction that ended the program early, and its check.
  std::optional<Plan::Opcode> stopped;
  std::uint32_t failedCheck = 0;
};

} // namespace attile

#endif // ATTILE_RUNTIME_PLAN_H
