// Elementwise operations, from one table. Narrow floats are computed in f32 and
// rounded, which gives the same result as computing in their own type.

#include "backends/nvptx/Codegen.h"
#include "backends/nvptx/IndexTiles.h"

#include "llvm/IR/PatternMatch.h"

#include <numbers>

using namespace llvm;
using namespace attile;
using namespace attile::nvptx;
namespace arith = mlir::arith;

namespace {
/// One element's operation: its operands, with floats widened to f32.
struct Element {
  Thread &t;
  mlir::Operation *op;
  Register a, b, c;

  Type *resultType() const {
    return t.typeOf(getElementTypeOrSelf(op->getResult(0)));
  }
  Register unary(Intrinsic::ID which) const {
    return t.CreateUnaryIntrinsic(which, a);
  }
  Register binary(Intrinsic::ID which) const {
    return t.CreateBinaryIntrinsic(which, a, b);
  }
  bool allows(arith::FastMathFlags liberty) const {
    return bitEnumContainsAll(cast<arith::ArithFastMathInterface>(op)
                                  .getFastMathFlagsAttr()
                                  .getValue(),
                              liberty);
  }
  /// A sum, a difference or a product of integers.
  Register wrapping(Instruction::BinaryOps which) const {
    Register result = t.CreateBinOp(which, a, b);
    if (auto *instruction = dyn_cast<BinaryOperator>(result))
      instruction->setHasNoSignedWrap(
          cast<arith::ArithIntegerOverflowFlagsInterface>(op)
              .hasNoSignedWrap());
    return result;
  }
  /// The same of floats, which the assembler fuses into multiply-adds if it
  /// may.
  Register fusable(Instruction::BinaryOps which) const {
    FastMathFlags flags;
    flags.setAllowContract(allows(arith::FastMathFlags::contract));
    return t.CreateBinOpFMF(which, a, b, flags);
  }
};
using Emit = Register (*)(const Element &);
} // namespace

static Register polynomial(Thread &t, Register x,
                           ArrayRef<double> highestFirst) {
  Register sum = t.f32(highestFirst.front());
  for (double coefficient : highestFirst.drop_front())
    sum = t.fma(sum, x, t.f32(coefficient));
  return sum;
}

static Register exponential(Thread &t, Register x, double factor = 1) {
  return t.exp2(t.CreateFMul(x, t.f32(factor * std::numbers::log2e)));
}

/// Where it may be fused, `exp(x * scale - shift)` is one multiply-add and an
/// `ex2`.
static Register naturalExponential(const Element &e) {
  using namespace PatternMatch;
  Thread &t = e.t;
  Register x = nullptr, scale = nullptr, shift = nullptr;
  if (!match(e.a, m_FSub(m_FMul(m_Value(x), m_Value(scale)), m_Value(shift))) ||
      !cast<Instruction>(e.a)->hasAllowContract())
    return exponential(t, e.a);
  return t.exp2(t.fma(x, t.CreateFMul(scale, t.f32(std::numbers::log2e)),
                      t.CreateFMul(shift, t.f32(-std::numbers::log2e))));
}

static Register reciprocal(Thread &t, Register x) {
  return t.compute("rcp.approx.ftz.f32", x);
}

/// An odd function: `x` times a series in its square where `x` is below
/// `small`, and elsewhere `large` of its magnitude.
static Register oddFunction(const Element &e, double small,
                            ArrayRef<double> series,
                            function_ref<Register(Register)> large) {
  Thread &t = e.t;
  Register size = e.unary(Intrinsic::fabs);
  Register near =
      t.CreateFMul(e.a, polynomial(t, t.CreateFMul(e.a, e.a), series));
  return t.CreateSelect(t.CreateFCmpOLT(size, t.f32(small)), near,
                        t.CreateCopySign(large(size), e.a));
}

static Register hyperbolicTangent(const Element &e) {
  Thread &t = e.t;
  if (e.allows(arith::FastMathFlags::afn))
    return t.compute("tanh.approx.f32", e.a);
  return oddFunction(e, 0.3, {62.0 / 2835, -17.0 / 315, 2.0 / 15, -1.0 / 3, 1},
                     [&](Register x) {
                       Register r = reciprocal(
                           t, t.CreateFAdd(exponential(t, x, 2), t.f32(1)));
                       return t.fma(r, t.f32(-2), t.f32(1));
                     });
}

/// Taylor's series, and Abramowitz and Stegun's 7.1.26.
static Register errorFunction(const Element &e) {
  Thread &t = e.t;
  constexpr double K = 2 * std::numbers::inv_sqrtpi;
  return oddFunction(
      e, 0.5, {-K / 1320, K / 216, -K / 42, K / 10, -K / 3, K},
      [&](Register x) {
        Register r = reciprocal(t, t.fma(x, t.f32(0.3275911), t.f32(1)));
        Register tail = polynomial(t, r,
                                   {-1.061405429, 1.453152027, -1.421413741,
                                    0.284496736, -0.254829592, 0});
        return t.fma(tail, exponential(t, t.CreateFMul(x, x), -1), t.f32(1));
      });
}

/// The instructions are accurate within a turn, so whole turns are taken off
/// first, in f64: an angle may be a position in a long sequence.
static Register circular(const Element &e, StringRef instruction) {
  Thread &t = e.t;
  auto f64 = [&](double number) {
    return ConstantFP::get(t.getDoubleTy(), number);
  };
  Register angle = t.CreateFPExt(e.a, t.getDoubleTy());
  Register turns = t.CreateUnaryIntrinsic(
      Intrinsic::roundeven, t.CreateFMul(angle, f64(std::numbers::inv_pi / 2)));
  angle = t.fma(turns, f64(-2 * std::numbers::pi), angle);
  return t.compute(instruction, t.CreateFPTrunc(angle, t.getFloatTy()));
}

static Register logarithm(const Element &e) {
  return e.t.compute("lg2.approx.f32", e.a);
}

/// A divisor that the whole tile shares is inverted once, as PyTorch does.
static Register quotient(const Element &e) {
  mlir::Value divisor = e.op->getOperand(1);
  if (isa<mlir::RankedTensorType>(divisor.getType()) &&
      isa_and_present<tile::SplatOp, arith::ConstantOp>(
          divisor.getDefiningOp()))
    return Element{e.t, e.op, e.a, e.t.CreateFDiv(e.t.f32(1), e.b), nullptr}
        .fusable(Instruction::FMul);
  return e.allows(arith::FastMathFlags::contract)
             ? e.t.compute("div.full.f32", {e.a, e.b})
             : e.t.CreateFDiv(e.a, e.b);
}

static Register flooredQuotient(const Element &e) {
  Thread &t = e.t;
  if (auto *divisor = dyn_cast<ConstantInt>(e.b);
      divisor && !divisor->isNegative() && divisor->getValue().isPowerOf2())
    return t.CreateAShr(e.a, divisor->getValue().logBase2());
  Register truncated = t.CreateSDiv(e.a, e.b);
  Register rest = t.CreateSub(e.a, t.CreateMul(truncated, e.b));
  Register roundedUp = t.CreateAnd(t.CreateIsNotNull(rest),
                                   t.CreateIsNeg(t.CreateXor(rest, e.b)));
  return t.CreateSub(truncated, t.CreateZExt(roundedUp, e.a->getType()));
}

/// One instruction takes whichever half of a word a condition chooses.
static Register conjunction(const Element &e) {
  using namespace PatternMatch;
  Thread &t = e.t;
  Register isHigh = nullptr, word = nullptr;
  if (e.a->getType()->isIntegerTy(32) && match(e.b, m_SpecificInt(0xFFFF)) &&
      match(e.a,
            m_Select(m_Value(isHigh), m_Shr(m_Value(word), m_SpecificInt(16)),
                     m_Deferred(word))))
    return t.compute(
        "prmt.b32",
        {word, t.i32(0), t.CreateSelect(isHigh, t.i32(0x4432), t.i32(0x4410))});
  return t.CreateAnd(e.a, e.b);
}

/// LLVM would make two choices of one on a conjunction, though a comparison
/// takes the `and` for free.
static Register choice(const Element &e) {
  if (isa<BinaryOperator>(e.a) && e.b->getType()->isFloatTy() &&
      isa<mlir::RankedTensorType>(e.op->getOperand(0).getType()))
    return e.t.compute("selp.f32", {e.b, e.c, e.a});
  return e.t.CreateSelect(e.a, e.b, e.c);
}

static CmpInst::Predicate predicateOf(mlir::Operation *op) {
  // MLIR lists both kinds in LLVM's order, but for where `uno` and the unsigned
  // go.
  using enum CmpInst::Predicate;
  if (auto integers = dyn_cast<arith::CmpIOp>(op))
    return std::array{
        ICMP_EQ,  ICMP_NE,  ICMP_SLT, ICMP_SLE, ICMP_SGT,
        ICMP_SGE, ICMP_ULT, ICMP_ULE, ICMP_UGT, ICMP_UGE}[static_cast<size_t>(
        integers.getPredicate())];
  return std::array{
      FCMP_FALSE, FCMP_OEQ, FCMP_OGT, FCMP_OGE, FCMP_OLT, FCMP_OLE,
      FCMP_ONE,   FCMP_ORD, FCMP_UEQ, FCMP_UGT, FCMP_UGE, FCMP_ULT,
      FCMP_ULE,   FCMP_UNE, FCMP_UNO, FCMP_TRUE}[static_cast<size_t>(
      cast<arith::CmpFOp>(op).getPredicate())];
}

static const StringMap<Emit> &table() {
  // clang-format off
#define ROW(name, value) {name, [](const Element &e) -> Register { return value; }}
  static const StringMap<Emit> rows{
    ROW("arith.addi", e.wrapping(Instruction::Add)),
    ROW("arith.subi", e.wrapping(Instruction::Sub)),
    ROW("arith.muli", e.wrapping(Instruction::Mul)),
    ROW("arith.divsi", e.t.CreateSDiv(e.a, e.b)),
    ROW("arith.divui", e.t.CreateUDiv(e.a, e.b)),
    ROW("arith.floordivsi", flooredQuotient(e)),
    ROW("arith.remsi", e.t.CreateSRem(e.a, e.b)),
    ROW("arith.remui", e.t.CreateURem(e.a, e.b)),
    ROW("arith.andi", conjunction(e)),
    ROW("arith.ori", e.t.CreateOr(e.a, e.b)),
    ROW("arith.xori", e.t.CreateXor(e.a, e.b)),
    ROW("arith.shli", e.t.CreateShl(e.a, e.b)),
    ROW("arith.shrsi", e.t.CreateAShr(e.a, e.b)),
    ROW("arith.shrui", e.t.CreateLShr(e.a, e.b)),
    ROW("arith.minsi", e.binary(Intrinsic::smin)),
    ROW("arith.maxsi", e.binary(Intrinsic::smax)),
    ROW("arith.minui", e.binary(Intrinsic::umin)),
    ROW("arith.maxui", e.binary(Intrinsic::umax)),
    ROW("arith.cmpi", e.t.CreateCmp(predicateOf(e.op), e.a, e.b)),
    ROW("arith.cmpf", e.t.CreateCmp(predicateOf(e.op), e.a, e.b)),
    ROW("arith.select", choice(e)),
    ROW("arith.addf", e.fusable(Instruction::FAdd)),
    ROW("arith.subf", e.fusable(Instruction::FSub)),
    ROW("arith.mulf", e.fusable(Instruction::FMul)),
    ROW("arith.divf", quotient(e)),
    ROW("arith.negf", e.t.CreateFNeg(e.a)),
    ROW("arith.minimumf", e.binary(Intrinsic::minimum)),
    ROW("arith.maximumf", e.binary(Intrinsic::maximum)),
    ROW("arith.extf", e.a),
    ROW("arith.truncf", e.a),
    ROW("arith.extsi", e.t.CreateSExt(e.a, e.resultType())),
    ROW("arith.extui", e.t.CreateZExt(e.a, e.resultType())),
    ROW("arith.trunci", e.t.CreateTrunc(e.a, e.resultType())),
    ROW("arith.bitcast", e.t.CreateBitCast(e.a, e.resultType())),
    ROW("arith.sitofp", e.t.CreateSIToFP(e.a, e.t.getFloatTy())),
    ROW("arith.uitofp", e.t.CreateUIToFP(e.a, e.t.getFloatTy())),
    ROW("arith.fptosi", e.t.CreateIntrinsic(e.resultType(), Intrinsic::fptosi_sat, e.a)),
    ROW("math.absi", e.t.CreateBinaryIntrinsic(Intrinsic::abs, e.a, e.t.getFalse())),
    ROW("math.cttz", e.t.CreateBinaryIntrinsic(Intrinsic::cttz, e.a, e.t.getFalse())),
    ROW("math.absf", e.unary(Intrinsic::fabs)),
    ROW("math.floor", e.unary(Intrinsic::floor)),
    ROW("math.sqrt", e.unary(Intrinsic::sqrt)),
    ROW("math.rsqrt", e.t.compute("rsqrt.approx.f32", e.a)),
    ROW("math.exp", naturalExponential(e)),
    ROW("math.exp2", e.t.exp2(e.a)),
    ROW("math.log", e.t.CreateFMul(logarithm(e), e.t.f32(std::numbers::ln2))),
    ROW("math.log2", logarithm(e)),
    ROW("math.tanh", hyperbolicTangent(e)),
    ROW("math.erf", errorFunction(e)),
    ROW("math.sin", circular(e, "sin.approx.f32")),
    ROW("math.cos", circular(e, "cos.approx.f32")),
  };
#undef ROW
  // clang-format on
  return rows;
}

/// The forms of IndexTiles.h, or nothing.
static Registers emitOnIndices(Thread &thread, mlir::Operation *op,
                               const Registers &a, const Registers &b) {
  if (isa<arith::CmpIOp>(op))
    return compareIndices(thread, predicateOf(op), a, b);
  if (!a.front()->getType()->isIntegerTy(32))
    return isa<arith::AndIOp>(op) ? intersectBounds(thread, a, b) : Registers();
  if (auto sum = dyn_cast<arith::AddIOp>(op); sum && sum.hasNoSignedWrap())
    return combineIndices(thread, a, b, /*subtracts=*/false, /*isExact=*/true);
  if (auto difference = dyn_cast<arith::SubIOp>(op))
    return combineIndices(thread, a, b, /*subtracts=*/true,
                          difference.hasNoSignedWrap());

  auto *constant = dyn_cast<ConstantInt>(b.front());
  if (!constant || a.size() == 1 || !all_equal(b))
    return {};
  uint32_t number = constant->getZExtValue();
  if (isa<arith::AndIOp>(op))
    return bitsOfIndices(thread, a, number, 0);
  if (isa<arith::RemUIOp>(op) && isPowerOf2_32(number))
    return bitsOfIndices(thread, a, number - 1, 0);
  if (isa<arith::DivUIOp>(op) && isPowerOf2_32(number))
    return bitsOfIndices(thread, a, UINT32_MAX, Log2_32(number));
  return {};
}

std::optional<Registers> nvptx::emitElementwise(Thread &thread,
                                                mlir::Operation *op,
                                                ArrayRef<Registers> operands) {
  Emit emit = table().lookup(op->getName().getStringRef());
  if (!emit)
    return std::nullopt;
  if (operands.size() == 2)
    if (Registers cheap = emitOnIndices(thread, op, operands[0], operands[1]);
        !cheap.empty())
      return cheap;

  // A choice moves bits, and so needs no conversion.
  bool converts = !isa<arith::SelectOp>(op);
  mlir::Type type = getElementTypeOrSelf(op->getResult(0));
  if (mlir::Type from = getElementTypeOrSelf(op->getOperand(0));
      isa<arith::ExtFOp>(op) && from.getIntOrFloatBitWidth() == 8) {
    Registers halves = thread.widenToHalves(operands[0], from);
    return type.isF16()
               ? halves
               : thread.narrow(map_to_vector(halves,
                                             [&](Register half) {
                                               return thread.CreateFPExt(
                                                   half, thread.getFloatTy());
                                             }),
                               type);
  }
  // A broadcast tile repeats its elements, and so do the results.
  DenseMap<std::tuple<Register, Register, Register>, Register> made;
  Registers results;
  for (size_t number : seq(operands.back().size())) {
    std::array<Register, 3> inputs{};
    for (auto [input, operand] : zip(inputs, operands))
      input = operand[operand.size() == 1 ? 0 : number];
    Register &result = made[{inputs[0], inputs[1], inputs[2]}];
    if (!result) {
      for (auto [input, operand] : zip(inputs, op->getOperands()))
        if (mlir::Type its = getElementTypeOrSelf(operand);
            converts && isa<mlir::FloatType>(its))
          input = thread.widen(input, its);
      result = emit({thread, op, inputs[0], inputs[1], inputs[2]});
    }
    results.push_back(result);
  }
  return converts && isa<mlir::FloatType>(type) ? thread.narrow(results, type)
                                                : results;
}
