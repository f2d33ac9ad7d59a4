#include "backends/plan/Translate.h"

#include "dialect/Host.h"
#include "dialect/Locations.h"

#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

#include <bit>

using namespace mlir;
using namespace attile;
using Opcode = Plan::Opcode;
using Register = Plan::Register;

namespace {
class Translator {
public:
  Expected<Plan> run(host::FuncOp function);

private:
  LogicalResult translate(Operation *op);
  std::optional<Register> compute(Operation *op);
  std::optional<Register> compare(arith::CmpIOp op);
  std::optional<Register> compare(arith::CmpFOp op);
  Plan::Value valueOf(Value value);
  Plan::Value resultOf(Attribute structure, ValueRange &values);

  Register emit(Opcode opcode, Register a = 0, Register b = 0, Register c = 0) {
    plan.instructions.push_back({opcode, a, b, c});
    return plan.constants.size() + plan.instructions.size() - 1;
  }
  Register negate(Register condition) {
    return emit(Opcode::Xor, condition, True);
  }
  Register at(Value value) const { return registers.at(value); }
  std::vector<Register> at(ValueRange values) const {
    std::vector<Register> result;
    for (Value value : values)
      result.push_back(at(value));
    return result;
  }
  Plan::Scalar scalarOf(Value value) const {
    using enum Plan::Scalar::Type;
    Type type = value.getType();
    return {type.isF64() ? Float : type.isInteger(1) ? Bool : Int, at(value)};
  }

  /// The first constant.
  static constexpr Register True = 0;
  Plan plan{.constants = {1}};
  DenseMap<Value, Register> registers;
  DenseMap<Value, std::uint32_t> allocations;
};
} // namespace

static std::vector<SourceLocation> placesOf(Operation *op) {
  return tile::placesOf<SourceLocation>(op->getLoc());
}

static DType dtypeOf(Type type) {
  if (auto integer = dyn_cast<IntegerType>(type)) {
    unsigned width = integer.getWidth();
    return width == 1    ? DType::Bool
           : width == 8  ? DType::I8
           : width == 32 ? DType::I32
                         : DType::I64;
  }
  return isa<Float8E4M3FNType>(type) ? DType::F8E4M3
         : isa<Float8E5M2Type>(type) ? DType::F8E5M2
         : type.isF16()              ? DType::F16
         : type.isBF16()             ? DType::BF16
                                     : DType::F32;
}

static std::optional<Opcode> opcodeOf(Operation *op) {
  return llvm::StringSwitch<std::optional<Opcode>>(op->getName().stripDialect())
      .Case("processors", Opcode::ProcessorCount)
      .Case("for_gpu", Opcode::ForGpu)
      .Case("select", Opcode::Select)
      .Case("addi", Opcode::Add)
      .Case("subi", Opcode::Subtract)
      .Case("muli", Opcode::Multiply)
      .Case("floordivsi", Opcode::FloorDivide)
      .Case("minsi", Opcode::Minimum)
      .Case("maxsi", Opcode::Maximum)
      .Case("andi", Opcode::And)
      .Case("ori", Opcode::Or)
      .Case("xori", Opcode::Xor)
      .Case("shli", Opcode::ShiftLeft)
      .Case("shrsi", Opcode::ShiftRight)
      .Case("sitofp", Opcode::ToFloat)
      .Case("uitofp", Opcode::ToFloat)
      .Case("fptosi", Opcode::ToInt)
      .Case("addf", Opcode::FloatAdd)
      .Case("subf", Opcode::FloatSubtract)
      .Case("mulf", Opcode::FloatMultiply)
      .Case("divf", Opcode::FloatDivide)
      .Case("minimumf", Opcode::FloatMinimum)
      .Case("maximumf", Opcode::FloatMaximum)
      .Case("powf", Opcode::FloatPower)
      .Default(std::nullopt);
}

std::optional<Register> Translator::compare(arith::CmpIOp op) {
  using enum arith::CmpIPredicate;
  Register a = at(op.getLhs()), b = at(op.getRhs());
  switch (op.getPredicate()) {
  case eq:
    return emit(Opcode::Equal, a, b);
  case ne:
    return negate(emit(Opcode::Equal, a, b));
  case slt:
    return emit(Opcode::Less, a, b);
  case sgt:
    return emit(Opcode::Less, b, a);
  case sle:
    return negate(emit(Opcode::Less, b, a));
  case sge:
    return negate(emit(Opcode::Less, a, b));
  default:
    return std::nullopt;
  }
}

std::optional<Register> Translator::compare(arith::CmpFOp op) {
  using enum arith::CmpFPredicate;
  Register a = at(op.getLhs()), b = at(op.getRhs());
  if (op.getPredicate() == OGT || op.getPredicate() == OGE)
    std::swap(a, b);
  switch (op.getPredicate()) {
  case OEQ:
    return emit(Opcode::FloatEqual, a, b);
  case UNE:
    return negate(emit(Opcode::FloatEqual, a, b));
  case OLT:
  case OGT:
    return emit(Opcode::FloatLess, a, b);
  case OLE:
  case OGE: {
    Register less = emit(Opcode::FloatLess, a, b);
    return emit(Opcode::Or, less, emit(Opcode::FloatEqual, a, b));
  }
  default:
    return std::nullopt;
  }
}

/// Translates an operation whose one result is a scalar.
std::optional<Register> Translator::compute(Operation *op) {
  if (auto input = dyn_cast<host::InputOp>(op))
    return emit(input.getType().isF64() ? Opcode::FloatInput : Opcode::IntInput,
                input.getPosition());
  if (auto extent = dyn_cast<host::ExtentOp>(op)) {
    auto input = extent.getTensor().getDefiningOp<host::InputOp>();
    if (!input)
      return std::nullopt;
    return emit(Opcode::Extent, input.getPosition(), extent.getAxis());
  }
  if (auto comparison = dyn_cast<arith::CmpIOp>(op))
    return compare(comparison);
  if (auto comparison = dyn_cast<arith::CmpFOp>(op))
    return compare(comparison);
  std::vector<Register> operands = at(op->getOperands());
  operands.resize(3);
  if (isa<arith::ExtUIOp>(op))
    return operands[0];
  if (std::optional<Opcode> opcode = opcodeOf(op))
    return emit(*opcode, operands[0], operands[1], operands[2]);
  if (auto function = Plan::findFunction(op->getName().stripDialect()))
    return emit(Opcode::FloatFunction, operands[0], *function);
  return std::nullopt;
}

Plan::Value Translator::valueOf(Value value) {
  using enum Plan::Value::Kind;
  if (!isa<tile::ViewType>(value.getType()))
    return {.kind = Scalar, .scalar = scalarOf(value)};
  if (auto input = value.getDefiningOp<host::InputOp>())
    return {.kind = Input,
            .name = input.getLabel().str(),
            .index = input.getPosition()};
  if (auto alloc = value.getDefiningOp<host::AllocOp>())
    return {.kind = Allocation,
            .name = alloc.getLabel().str(),
            .index = allocations.at(value)};
  auto view = value.getDefiningOp<host::ViewOp>();
  Plan::Value result = valueOf(view.getTensor());
  result.view = {.origin = at(view.getOrigin())};
  for (auto [source, extent, step] :
       llvm::zip(view.getSources(), view.getExtents(), view.getSteps()))
    result.view->axes.push_back({source, at(extent), at(step)});
  return result;
}

/// Takes the values that `structure` names from the front of `values`.
Plan::Value Translator::resultOf(Attribute structure, ValueRange &values) {
  Plan::Value result;
  if (auto items = dyn_cast<ArrayAttr>(structure)) {
    result.kind = Plan::Value::Kind::Tuple;
    for (Attribute item : items)
      result.items.push_back(resultOf(item, values));
  } else if (auto name = dyn_cast<StringAttr>(structure)) {
    result = valueOf(values.front());
    values = values.drop_front();
    if (!name.empty())
      result.name = name.str();
    if (result.kind == Plan::Value::Kind::Allocation) {
      plan.allocations[result.index].isResult = true;
      plan.allocations[result.index].name = result.name;
    }
  }
  return result;
}

LogicalResult Translator::translate(Operation *op) {
  if (auto guard = dyn_cast<host::GuardOp>(op)) {
    emit(Opcode::Guard, at(guard.getCondition()));
  } else if (auto check = dyn_cast<host::CheckOp>(op)) {
    emit(Opcode::Check, at(check.getCondition()), plan.checks.size());
    plan.checks.push_back({check.getFormat().str(), {}, placesOf(op)});
    for (Value value : check.getValues())
      plan.checks.back().values.push_back(scalarOf(value));
  } else if (auto alloc = dyn_cast<host::AllocOp>(op)) {
    allocations[alloc] = plan.allocations.size();
    plan.allocations.push_back({alloc.getLabel().str(),
                                dtypeOf(alloc.getType().getElementType()),
                                at(alloc.getShape())});
    if (alloc.getFill())
      plan.allocations.back().fill = scalarOf(alloc.getFill());
  } else if (auto launch = dyn_cast<host::LaunchOp>(op)) {
    Plan::Launch &added = plan.launches.emplace_back();
    added.symbol = launch.getCallee();
    added.where = placesOf(op);
    for (Value input : launch.getInputs())
      added.operands.push_back(valueOf(input));
    if (launch.getPoints())
      added.points = at(launch.getPoints());
  } else if (auto exit = dyn_cast<host::ReturnOp>(op)) {
    ValueRange values = exit.getValues();
    plan.result = resultOf(exit.getStructure(), values);
  } else if (!isa<arith::ConstantOp>(op) &&
             !isa<tile::ViewType>(op->getResult(0).getType())) {
    std::optional<Register> result = compute(op);
    if (!result)
      return failure();
    registers[op->getResult(0)] = *result;
  }
  return success();
}

Expected<Plan> Translator::run(host::FuncOp function) {
  for (arith::ConstantOp constant : function.getOps<arith::ConstantOp>()) {
    registers[constant] = plan.constants.size();
    auto integer = dyn_cast<IntegerAttr>(constant.getValue());
    plan.constants.push_back(
        integer ? integer.getValue().getZExtValue()
                : std::bit_cast<uint64_t>(
                      cast<FloatAttr>(constant.getValue()).getValueAsDouble()));
  }
  for (Operation &op : function.getOps())
    if (failed(translate(&op)))
      return fail(ErrorKind::Source, "the host part cannot compute this",
                  placesOf(&op));
  return std::move(plan);
}

Expected<Plan> attile::translateToPlan(ModuleOp module) {
  auto functions = module.getOps<host::FuncOp>();
  if (functions.empty())
    return fail(ErrorKind::Source, "the module has no host part");
  return Translator().run(*functions.begin());
}
