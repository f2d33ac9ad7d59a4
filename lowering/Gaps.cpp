#include "lowering/Gaps.h"

#include "lowering/Intervals.h"

#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace attile;
using lowering::onlyRearranges;
using lowering::sidesOf;

namespace {

/// What each element of a value may do as the counter rises.
struct Course {
  bool rises = false, falls = false;

  bool isSteady() const { return !rises && !falls; }
  bool isMonotonic() const { return !rises || !falls; }
  Course operator-() const { return {falls, rises}; }
  Course operator+(Course other) const {
    return {rises || other.rises, falls || other.falls};
  }
};
constexpr Course Erratic{true, true};

class Courses {
public:
  explicit Courses(scf::ForOp loop) : loop(loop) {
    known[loop.getInductionVar()] = {.rises = true};
  }
  bool isOneRun(Value keep);

private:
  Course of(Value value);
  Course evaluate(Operation *op);

  scf::ForOp loop;
  DenseMap<Value, Course> known;
};

} // namespace

Course Courses::of(Value value) {
  if (loop.isDefinedOutsideOfLoop(value))
    return {};
  if (auto found = known.find(value); found != known.end())
    return found->second;
  Operation *op = value.getDefiningOp();
  Course course =
      op && getElementTypeOrSelf(value).isInteger() ? evaluate(op) : Erratic;
  return known[value] = course;
}

Course Courses::evaluate(Operation *op) {
  if (!op->hasTrait<OpTrait::Elementwise>() && !onlyRearranges(op) &&
      !isa<arith::ConstantOp, tile::IotaOp>(op))
    return Erratic;
  Course joint;
  for (Value operand : op->getOperands())
    joint = joint +
            (getElementTypeOrSelf(operand).isInteger() ? of(operand) : Erratic);
  if (joint.isSteady() || onlyRearranges(op))
    return joint;
  bool isPredicate = getElementTypeOrSelf(op->getOperand(0)).isInteger(1);
  auto operand = [&](unsigned number) { return of(op->getOperand(number)); };
  Value right = op->getOperands().back();
  if (auto splat = right.getDefiningOp<tile::SplatOp>())
    right = splat->getOperand(0);
  APInt constant;
  bool isByConstant = matchPattern(right, m_ConstantInt(&constant));
  return TypeSwitch<Operation *, Course>(op)
      .Case<arith::AddIOp, arith::MinSIOp, arith::MaxSIOp, arith::ExtSIOp,
            arith::TruncIOp>(
          [&](auto) { return isPredicate ? Erratic : joint; })
      .Case<arith::AndIOp, arith::OrIOp>(
          [&](auto) { return isPredicate ? joint : Erratic; })
      .Case([&](arith::XOrIOp) {
        return isPredicate && isByConstant && constant.isOne() ? -joint
                                                               : Erratic;
      })
      .Case([&](arith::SubIOp) { return operand(0) + -operand(1); })
      .Case<arith::MulIOp, arith::DivSIOp, arith::DivUIOp, arith::FloorDivSIOp,
            arith::ShRSIOp>([&](auto) {
        return isByConstant && constant.isNonNegative() ? joint : Erratic;
      })
      .Case([&](arith::CmpIOp comparison) {
        auto sides = sidesOf(comparison);
        return sides && !isPredicate ? of(sides->second) + -of(sides->first)
                                     : Erratic;
      })
      .Default(Erratic);
}

bool Courses::isOneRun(Value keep) {
  if (of(keep).isMonotonic())
    return true;
  Operation *op = keep.getDefiningOp();
  if (op && (isa<arith::AndIOp>(op) || onlyRearranges(op)))
    return llvm::all_of(op->getOperands(),
                        [&](Value part) { return isOneRun(part); });
  auto comparison = keep.getDefiningOp<arith::CmpIOp>();
  if (!comparison)
    return false;
  if (comparison.getPredicate() == arith::CmpIPredicate::eq)
    return (of(comparison.getLhs()) + -of(comparison.getRhs())).isMonotonic();
  auto sides = sidesOf(comparison);
  // A bound on a maximum, such as `abs(x)`, is a bound on each of its operands.
  auto larger = sides ? sides->first.getDefiningOp<arith::MaxSIOp>() : nullptr;
  return larger && llvm::all_of(larger->getOperands(), [&](Value operand) {
           return (of(sides->second) + -of(operand)).isMonotonic();
         });
}

bool lowering::mayHaveGaps(Value keep, scf::ForOp loop) {
  return !Courses(loop).isOneRun(keep);
}
