// Checks a stored Package once, so that running it needs no checks of its own.
// An operand of the wrong kind is left to `std::get`, which throws.

#include "runtime/Package.h"

#include <algorithm>

namespace attile {
namespace {

using std::ranges::all_of;

/// Judges the parts of one variant.
struct Judge {
  const Package &package;
  const Package::Variant &variant;
  const Plan &plan = variant.plan;

  static bool isAxis(int axis) { return axis >= 0 && axis < MaxRank; }
  bool isField(std::uint32_t field) const {
    return field < package.fields.size();
  }
  bool isRegister(Plan::Register number) const {
    return number < plan.constants.size() + plan.instructions.size();
  }
  bool areRegisters(const std::vector<Plan::Register> &perAxis) const {
    return perAxis.size() <= MaxRank &&
           all_of(perAxis,
                  [&](Plan::Register each) { return isRegister(each); });
  }

  bool operator()(const Plan::Instruction &instruction) const {
    using enum Plan::Opcode;
    auto [opcode, a, b, c] = instruction;
    switch (opcode) {
    case IntInput:
    case FloatInput:
    case Extent:
      return a < variant.inputs.size() && b < MaxRank;
    case Check:
      return isRegister(a) && b < plan.checks.size();
    case FloatFunction:
      return isRegister(a) && b < Plan::functionCount();
    default:
      return opcode < FloatFunction && isRegister(a) && isRegister(b) &&
             isRegister(c);
    }
  }

  bool operator()(const Plan::Scalar &scalar) const {
    return isRegister(scalar.value);
  }
  bool operator()(const Plan::Check &check) const {
    return all_of(check.values, *this);
  }

  bool operator()(const Plan::Allocation &allocation) const {
    return allocation.dtype <= DType::F32 && areRegisters(allocation.shape) &&
           (!allocation.fill || (*this)(*allocation.fill));
  }

  bool operator()(const Plan::ViewAxis &axis) const {
    return axis.source < MaxRank && isRegister(axis.extent) &&
           isRegister(axis.step);
  }

  bool operator()(const Plan::Value &operand) const {
    using enum Plan::Value::Kind;
    if (operand.kind == Scalar)
      return (*this)(operand.scalar);
    if (const auto &view = operand.view;
        view && !(areRegisters(view->origin) && view->axes.size() <= MaxRank &&
                  all_of(view->axes, *this)))
      return false;
    return operand.kind == Input ? operand.index < variant.inputs.size()
                                 : operand.index < plan.allocations.size();
  }

  bool operator()(const Plan::Launch &launch) const {
    return all_of(launch.operands, *this) &&
           (!launch.points || isRegister(*launch.points));
  }

  bool operator()(const Package::Demand &demand) const {
    return isField(demand.field) && demand.dtype <= DType::F32;
  }
  bool operator()(const Package::Input &input) const {
    return !input.field || isField(*input.field);
  }

  static bool suits(const Package::Code &code, const Plan::Launch &launch) {
    auto isOperand = [&](std::uint64_t index) {
      return index < launch.operands.size();
    };
    auto isDimension = [&](const MapDimension &dimension) {
      using enum MapDimension::Extent;
      return isAxis(dimension.axis) &&
             (dimension.extent != Operand || isOperand(dimension.limit)) &&
             (dimension.extent != Offset ||
              (dimension.limit >= 0 && dimension.limit < 63));
    };
    return all_of(code.aligned, isOperand) &&
           all_of(code.image.maps, [&](const TensorMapSpec &map) {
             return isOperand(map.operand) && !map.dimensions.empty() &&
                    all_of(map.dimensions, isDimension);
           });
  }

  bool approves() const {
    if (variant.launches.size() != plan.launches.size())
      return false;
    for (std::size_t i = 0; i < plan.launches.size(); ++i)
      for (const Package::Code &code : variant.launches[i])
        if (!suits(code, plan.launches[i]))
          return false;
    for (auto [allocation, field] : variant.fieldOfAllocation)
      if (allocation >= plan.allocations.size() || !isField(field) ||
          package.fields[field].kind != Package::Field::Kind::Result)
        return false;
    return all_of(variant.demands, *this) && all_of(variant.inputs, *this) &&
           all_of(plan.instructions, *this) && all_of(plan.checks, *this) &&
           all_of(plan.allocations, *this) && all_of(plan.launches, *this);
  }
};

} // namespace

bool Package::isSound() const {
  return all_of(fields,
                [](const Field &field) {
                  return field.kind <= Field::Kind::Float;
                }) &&
         all_of(variants, [&](const Variant &variant) {
           return Judge{*this, variant}.approves();
         });
}

} // namespace attile
