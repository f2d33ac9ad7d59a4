#include "runtime/Plan.h"

#include "runtime/Format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

using namespace attile;
using std::int64_t;
using std::uint64_t;

namespace {
struct FloatFunction {
  std::string_view name;
  double (*apply)(double);
};
} // namespace

static constexpr auto FloatFunctions = std::to_array<FloatFunction>({
    {"absf", [](double x) { return std::abs(x); }},
    {"cos", [](double x) { return std::cos(x); }},
    {"erf", [](double x) { return std::erf(x); }},
    {"exp", [](double x) { return std::exp(x); }},
    {"exp2", [](double x) { return std::exp2(x); }},
    {"floor", [](double x) { return std::floor(x); }},
    {"log", [](double x) { return std::log(x); }},
    {"log2", [](double x) { return std::log2(x); }},
    {"negf", [](double x) { return -x; }},
    {"rsqrt", [](double x) { return 1 / std::sqrt(x); }},
    {"sin", [](double x) { return std::sin(x); }},
    {"sqrt", [](double x) { return std::sqrt(x); }},
    {"tanh", [](double x) { return std::tanh(x); }},
});

std::optional<std::uint32_t> Plan::findFunction(std::string_view name) {
  const auto *found =
      std::ranges::find(FloatFunctions, name, &FloatFunction::name);
  if (found == FloatFunctions.end())
    return std::nullopt;
  return found - FloatFunctions.begin();
}

std::size_t Plan::functionCount() { return FloatFunctions.size(); }

static int64_t bits(double value) { return std::bit_cast<int64_t>(value); }
static double real(int64_t value) { return std::bit_cast<double>(value); }

/// Earlier checks and guards keep `divisor` from being zero, unless the plan is
/// damaged.
static int64_t floorDivide(int64_t dividend, int64_t divisor) {
  if (divisor == -1 || divisor == 0)
    return static_cast<uint64_t>(dividend) * divisor;
  return dividend / divisor -
         (dividend % divisor != 0 && (dividend < 0) != (divisor < 0));
}

static int64_t saturate(double value) {
  if (std::abs(value) < 0x1p63)
    return static_cast<int64_t>(value);
  if (std::isnan(value))
    return 0;
  return value < 0 ? std::numeric_limits<int64_t>::min()
                   : std::numeric_limits<int64_t>::max();
}

/// The instructions of two operands. Integers wrap.
static int64_t combine(Plan::Opcode opcode, int64_t a, int64_t b) {
  using enum Plan::Opcode;
  switch (opcode) {
  case Add:
    return static_cast<uint64_t>(a) + b;
  case Subtract:
    return static_cast<uint64_t>(a) - b;
  case Multiply:
    return static_cast<uint64_t>(a) * b;
  case FloorDivide:
    return floorDivide(a, b);
  case Minimum:
    return std::min(a, b);
  case Maximum:
    return std::max(a, b);
  case And:
    return a & b;
  case Or:
    return a | b;
  case Xor:
    return a ^ b;
  case ShiftLeft:
    return a << (b & 63);
  case ShiftRight:
    return a >> (b & 63);
  case Equal:
    return a == b;
  case Less:
    return a < b;
  case FloatAdd:
    return bits(real(a) + real(b));
  case FloatSubtract:
    return bits(real(a) - real(b));
  case FloatMultiply:
    return bits(real(a) * real(b));
  case FloatDivide:
    return bits(real(a) / real(b));
  case FloatMinimum:
    return std::isnan(real(a)) || real(a) < real(b) ? a : b;
  case FloatMaximum:
    return std::isnan(real(a)) || real(a) > real(b) ? a : b;
  case FloatPower:
    return bits(std::pow(real(a), real(b)));
  case FloatEqual:
    return real(a) == real(b);
  case FloatLess:
    return real(a) < real(b);
  default:
    std::unreachable();
  }
}

Evaluation::Evaluation(const Plan &plan, std::span<const Operand> inputs,
                       Processors processors)
    : plan(&plan), inputs(inputs),
      registers(plan.constants.size() + plan.instructions.size()) {
  using enum Plan::Opcode;
  auto next = std::ranges::copy(plan.constants, registers.begin()).out;
  for (auto [opcode, a, b, c] : plan.instructions) {
    int64_t &result = *next++;
    switch (opcode) {
    case IntInput:
      result = std::get<int64_t>(inputs[a]);
      break;
    case FloatInput: {
      const auto *integer = std::get_if<int64_t>(&inputs[a]);
      result = bits(integer ? *integer : std::get<double>(inputs[a]));
      break;
    }
    case Extent:
      result = std::get<TensorView>(inputs[a]).shape[b];
      break;
    case ProcessorCount:
      result = processors.count;
      break;
    case ForGpu:
      result = processors.areGpu ? 1 : 0;
      break;
    case Guard:
    case Check:
      if (registers[a])
        break;
      stopped = opcode;
      failedCheck = b;
      return;
    case Select:
      result = registers[registers[a] ? b : c];
      break;
    case ToFloat:
      result = bits(registers[a]);
      break;
    case ToInt:
      result = saturate(real(registers[a]));
      break;
    case FloatFunction:
      result = bits(FloatFunctions[b].apply(real(registers[a])));
      break;
    default:
      result = combine(opcode, registers[a], registers[b]);
    }
  }
}

std::optional<Failure> Evaluation::failure() const {
  if (stopped != Plan::Opcode::Check)
    return std::nullopt;
  const Plan::Check &check = plan->checks[failedCheck];
  std::vector<std::string> values;
  for (auto [type, source] : check.values) {
    int64_t value = registers[source];
    if (type == Plan::Scalar::Type::Bool)
      values.emplace_back(value ? "True" : "False");
    else if (type == Plan::Scalar::Type::Int)
      values.push_back(std::to_string(value));
    else
      values.push_back(text::real(real(value)));
  }
  return Failure{ErrorKind::Value, text::fill(check.format, values),
                 check.where};
}

TensorView Evaluation::allocation(std::size_t index) const {
  const Plan::Allocation &allocation = plan->allocations[index];
  TensorView tensor{.dtype = allocation.dtype,
                    .rank = static_cast<int>(allocation.shape.size())};
  // Unsigned, since a shape that is too big is refused only afterwards.
  uint64_t stride = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    tensor.shape[axis] = registers[allocation.shape[axis]];
    tensor.strides[axis] = stride;
    stride *= std::max<int64_t>(tensor.shape[axis], 1);
  }
  return tensor;
}

std::optional<Operand> Evaluation::fill(std::size_t index) const {
  if (const auto &fill = plan->allocations[index].fill)
    return scalar(*fill);
  return std::nullopt;
}

std::optional<int64_t> Evaluation::points(std::size_t launch) const {
  if (const auto &points = plan->launches[launch].points)
    return registers[*points];
  return std::nullopt;
}

TensorView Evaluation::viewOf(const TensorView &tensor,
                              const Plan::View &view) const {
  // In integers that wrap: a tensor may have no data, and an axis of one
  // element any step.
  auto scaled = [&](Plan::Register count, std::size_t axis) {
    return static_cast<uint64_t>(registers[count]) * tensor.strides[axis];
  };
  auto address = reinterpret_cast<std::uintptr_t>(tensor.data);
  for (std::size_t axis = 0; axis < view.origin.size(); ++axis)
    address += scaled(view.origin[axis], axis) * sizeOf(tensor.dtype);
  TensorView result{reinterpret_cast<void *>(address), tensor.dtype};
  for (auto [source, extent, step] : view.axes) {
    result.shape[result.rank] = registers[extent];
    result.strides[result.rank++] = source < 0 ? 0 : scaled(step, source);
  }
  return result;
}

void Evaluation::operands(std::size_t launch,
                          std::span<const TensorView> buffers,
                          std::vector<Operand> &operands) const {
  operands.clear();
  for (const Plan::Value &value : plan->launches[launch].operands) {
    if (value.kind == Plan::Value::Kind::Scalar) {
      operands.push_back(scalar(value.scalar));
      continue;
    }
    const TensorView &tensor = value.kind == Plan::Value::Kind::Input
                                   ? std::get<TensorView>(inputs[value.index])
                                   : buffers[value.index];
    operands.emplace_back(value.view ? viewOf(tensor, *value.view) : tensor);
  }
}

Operand Evaluation::scalar(Plan::Scalar scalar) const {
  if (scalar.type == Plan::Scalar::Type::Float)
    return real(registers[scalar.value]);
  return registers[scalar.value];
}
