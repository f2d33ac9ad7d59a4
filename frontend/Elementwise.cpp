// The table of operators and elementwise functions.
//
// A row gives an operation's IR, its value on literals and host scalars, and
// the bounds of its result. A row with a name is a function of the language.

#include "frontend/Numbers.h"

#include <cmath>

namespace attile::frontend {
using Operands = ArrayRef<Number>;
using IntPredicate = mlir::arith::CmpIPredicate;
using FloatPredicate = mlir::arith::CmpFPredicate;
using Elementwise::Kind::Bits, Elementwise::Kind::Compare,
    Elementwise::Kind::Ordered, Elementwise::Kind::Quotient,
    Elementwise::Kind::Ring;

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

template <typename Op>
static int64_t wrapping(int64_t a, int64_t b) {
  return Op()(static_cast<uint64_t>(a), static_cast<uint64_t>(b));
}

static int64_t floorDivide(int64_t a, int64_t b) {
  return b == -1 ? wrapping<std::minus<>>(0, a) : llvm::divideFloorSigned(a, b);
}

/// The bounds of an operation whose extremes lie at the corners.
template <typename Op>
static Interval corners(Interval a, Interval b) {
  using Wide = __int128;
  auto [low, high] = std::minmax<Wide>(
      {Op()(Wide(a.low), b.low), Op()(Wide(a.low), b.high),
       Op()(Wide(a.high), b.low), Op()(Wide(a.high), b.high)});
  if (low < Interval().low || high > Interval().high)
    return {};
  return {static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

static Interval quotientBounds(Interval a, Interval b) {
  if (b.low < 1)
    return {};
  return {floorDivide(a.low, a.low < 0 ? b.low : b.high),
          floorDivide(a.high, a.high < 0 ? b.high : b.low)};
}

/// `|` and `^` set no bit above the highest of their operands.
static Interval bitBounds(Interval a, Interval b) {
  Interval both = a.hull(b);
  auto ones = static_cast<int64_t>(
      llvm::NextPowerOf2(std::max(both.high, ~both.low)) - 1);
  return {both.low < 0 ? ~ones : 0, ones};
}

static Interval andBounds(Interval a, Interval b) {
  if (a.low < 0 && b.low < 0)
    return bitBounds(a, b);
  return {0,
          std::min(a.low < 0 ? b.high : a.high, b.low < 0 ? a.high : b.high)};
}

template <typename Op>
static Interval equalityBounds(Interval a, Interval b) {
  if (a.high < b.low || b.high < a.low)
    return {Op()(0, 1), Op()(0, 1)};
  return {0, 1};
}

/// Gives a host divisor a sign, so that dividing by it needs no guard.
static Number signedDivisor(Emitter &e, Operands x) {
  Number divisor = convertWeakly(e, x[1], Element::I64);
  if (x[1].onDevice())
    return x[1];
  if (!e.inGrid() || x[1].isLiteral())
    e.require(apply(e, "!=", divisor, 0), {"division by zero"});
  if (!e.inGrid() || divisor.isLiteral())
    return divisor;
  if (e.decide(apply(e, ">", divisor, 0)))
    divisor.bounds.low = std::max<int64_t>(divisor.bounds.low, 1);
  else if (e.decide(apply(e, "==", divisor, 0)))
    return 0;
  return divisor;
}

static Number divideIntegers(Emitter &e, const Number &a, const Number &b) {
  if (b.bounds.is(0))
    return apply(e, "*", a, b);
  if (!a.onDevice() && !b.onDevice())
    return apply(e, ".floordiv", a, b);
  if (b.bounds.low > 0)
    return apply(e, a.bounds.low < 0 ? ".floordiv" : ".udiv", a, b);
  // Dividing by 0 or by -1 may trap; multiplying by them gives the result.
  Number traps = isWithin(e, b, {-1, 0});
  Number quotient = apply(e, ".floordiv", a, where(e, traps, 1, b));
  return where(e, traps, apply(e, "*", a, b), quotient);
}

static bool anyFloat(Operands x) {
  return isFloat(x[0].type) || isFloat(x.back().type);
}

static Number floorDivision(Emitter &e, Operands x) {
  if (anyFloat(x))
    return apply(e, "floor", apply(e, "/", x));
  return divideIntegers(e, x[0], signedDivisor(e, x));
}

static Number remainder(Emitter &e, Operands x) {
  if (anyFloat(x))
    return apply(e, "-", x[0], apply(e, "*", floorDivision(e, x), x[1]));
  Number divisor = signedDivisor(e, x);
  if (divisor.bounds.low > 0 && x[0].bounds.low >= 0 && x[0].onDevice())
    return apply(e, ".urem", x[0], divisor);
  Number result = apply(
      e, "-", x[0], apply(e, "*", divideIntegers(e, x[0], divisor), divisor));
  if (divisor.bounds.low > 0 && !result.isLiteral())
    result.bounds = {
        0, std::min(divisor.bounds.high - 1, Interval::of(result.type).high)};
  return result;
}

/// A count that is negative, or at least the width, shifts every bit out.
template <bool Left>
static Number shiftBits(Emitter &e, Operands x) {
  Promoted common = promote(e, x);
  int64_t last =
      common.weak ? 63 : bitsOf(std::max(common.type, Element::I8)) - 1;
  Number inside = isWithin(e, x[1], {0, last});
  Number count = where(e, inside, x[1], last);
  if (!count.isLiteral())
    count.bounds = {0, last};
  Number result = apply(e, Left ? ".shl" : ".shr", x[0], count);
  return Left ? where(e, inside, result, 0) : result;
}

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

static Number negate(Emitter &e, Operands x) {
  return anyFloat(x) ? apply(e, ".neg", x) : apply(e, "-", 0, x[0]);
}

/// Computes `Body` in at least f32, and rounds once.
template <Number (*Body)(Emitter &, Operands)>
static Number widely(Emitter &e, Operands x) {
  Promoted common = promote(e, x);
  SmallVector<Number> wide;
  for (const Number &operand : x)
    wide.push_back(operand.weak ? convertWeakly(e, operand, Element::F64)
                                : convert(e, operand, Element::F32));
  Number result = Body(e, wide);
  return common.weak || !isFloat(common.type) ? result
                                              : convert(e, result, common.type);
}

/// Its exponential never overflows, so its derivative is never NaN.
static Number sigmoid(Emitter &e, Operands x) {
  Number positive = apply(e, ">=", x[0], 0);
  Number small = apply(e, "exp", where(e, positive, negate(e, x), x[0]));
  Number numerator = where(e, positive, 1, small);
  return apply(e, "/", numerator, apply(e, "+", small, 1));
}

static Number realPower(Emitter &e, Operands x) {
  const Number &base = x[0], &exponent = x[1];
  if (!base.onDevice() && !exponent.onDevice())
    return apply(e, ".pow", x);
  if (exponent.isLiteral() && std::abs(exponent.real) == 0.5)
    return apply(e, exponent.real < 0 ? "rsqrt" : "sqrt", base);
  Number size =
      apply(e, "exp2",
            apply(e, "*", exponent, apply(e, "log2", apply(e, "abs", base))));
  if (base.isLiteral() && base.real > 0)
    return size;
  Number parity = apply(e, "%", exponent, 2);
  Number odd = where(e, apply(e, "==", parity, 1), -1.0, std::nan(""));
  Number sign = where(e, apply(e, "==", parity, 0), 1.0, odd);
  size = apply(e, "*", size, where(e, apply(e, "<", base, 0), sign, 1.0));
  return where(e, apply(e, "==", exponent, 0), 1.0, size);
}

static Number power(Emitter &e, Operands x) {
  bool whole = !isFloat(x[1].type) && !x[1].onDevice();
  if (!whole || (isFloat(x[0].type) && !(x[1].isLiteral() && x[0].onDevice())))
    return widely<realPower>(e, x);
  int64_t exponent = e.pin(x[1]).integer;
  Number square = exponent < 0 ? apply(e, "/", 1, x[0]) : x[0];
  std::optional<Number> product;
  for (uint64_t bits = llvm::AbsoluteValue(exponent); bits; bits /= 2) {
    if (bits % 2)
      product = product ? apply(e, "*", *product, square) : square;
    if (bits > 1)
      square = apply(e, "*", square, square);
  }
  return product ? *product : where(e, true, 1, x[0]);
}

//===----------------------------------------------------------------------===//
// The table
//===----------------------------------------------------------------------===//

template <typename Op>
static double onFloats(double a, double b) {
  return Op()(a, b);
}

template <typename Op>
static Elementwise ring(StringRef name, StringRef integers, StringRef floats,
                        int64_t identity) {
  return {name,
          2,
          Ring,
          {integers, wrapping<Op>, corners<Op>, identity},
          {floats, onFloats<Op>}};
}

template <typename Op>
static Elementwise
comparison(StringRef name, IntPredicate integers, FloatPredicate floats,
           Interval (*bounds)(Interval, Interval) = corners<Op>) {
  auto fold = [](int64_t a, int64_t b) -> int64_t { return Op()(a, b); };
  return {name,
          2,
          Compare,
          {"arith.cmpi", fold, bounds, {}, integers},
          {"arith.cmpf", onFloats<Op>, floats}};
}

/// `minimum` or `maximum`, which propagate NaN.
template <typename Prefers>
static Elementwise extreme(StringRef name, StringRef integers,
                           StringRef floats) {
  static constexpr auto Pick = []<typename T>(T a, T b) {
    return std::isnan(a) || Prefers()(a, b) ? a : b;
  };
  auto bounds = [](Interval a, Interval b) {
    return Interval{Pick(a.low, b.low), Pick(a.high, b.high)};
  };
  return {name, 2, Ordered, {integers, Pick, bounds}, {floats, Pick}};
}

template <double (*Fold)(double)>
static Elementwise
function(StringRef name, StringRef operation,
         Elementwise::Kind kind = Elementwise::Kind::Function) {
  return {
      name, 1, kind, {}, {operation, [](double a, double) { return Fold(a); }}};
}

static Elementwise defined(StringRef name, unsigned arity,
                           Number (*define)(Emitter &, Operands),
                           Elementwise::Kind kind = Ordered) {
  return {name, arity, kind, {}, {}, define};
}

static double negative(double x) { return -x; }
static double rsqrt(double x) { return 1 / std::sqrt(x); }

ArrayRef<Elementwise> elementwiseOperations() {
  // clang-format off
  static const Elementwise table[] = {
      ring<std::plus<>>("+", "arith.addi", "arith.addf", 0),
      ring<std::minus<>>("-", "arith.subi", "arith.subf", 0),
      ring<std::multiplies<>>("*", "arith.muli", "arith.mulf", 1),
      {"/", 2, Quotient, {}, {"arith.divf", onFloats<std::divides<>>}},
      defined("//", 2, floorDivision),
      defined("%", 2, remainder),
      defined("**", 2, power),
      defined("negative", 1, negate),

      {"&", 2, Bits, {"arith.andi", wrapping<std::bit_and<>>, andBounds, -1}},
      {"|", 2, Bits, {"arith.ori", wrapping<std::bit_or<>>, bitBounds, 0}},
      {"^", 2, Bits, {"arith.xori", wrapping<std::bit_xor<>>, bitBounds, 0}},
      defined("~", 1, [](Emitter &e, Operands x) {
        return apply(e, "^", x[0], x[0].type == Element::Bool ? Number(true) : Number(-1));
      }, Bits),
      defined("<<", 2, shiftBits<true>, Bits),
      defined(">>", 2, shiftBits<false>, Bits),

      comparison<std::less<>>("<", IntPredicate::slt, FloatPredicate::OLT),
      comparison<std::less_equal<>>("<=", IntPredicate::sle, FloatPredicate::OLE),
      comparison<std::greater<>>(">", IntPredicate::sgt, FloatPredicate::OGT),
      comparison<std::greater_equal<>>(">=", IntPredicate::sge, FloatPredicate::OGE),
      comparison<std::equal_to<>>("==", IntPredicate::eq, FloatPredicate::OEQ,
                                  equalityBounds<std::equal_to<>>),
      comparison<std::not_equal_to<>>("!=", IntPredicate::ne, FloatPredicate::UNE,
                                      equalityBounds<std::not_equal_to<>>),

      extreme<std::less<>>("minimum", "arith.minsi", "arith.minimumf"),
      extreme<std::greater<>>("maximum", "arith.maxsi", "arith.maximumf"),
      defined("abs", 1, [](Emitter &e, Operands x) {
        return anyFloat(x) ? apply(e, ".abs", x) : apply(e, "maximum", x[0], negate(e, x));
      }),
      defined("isnan", 1, [](Emitter &e, Operands x) { return apply(e, "!=", x[0], x[0]); }),
      defined("isinf", 1, [](Emitter &e, Operands x) {
        return apply(e, "==", apply(e, "abs", x), HUGE_VAL);
      }),
      defined("sigmoid", 1, widely<sigmoid>),
      function<std::exp>("exp", "math.exp"),
      function<std::exp2>("exp2", "math.exp2"),
      function<std::log>("log", "math.log"),
      function<std::log2>("log2", "math.log2"),
      function<std::tanh>("tanh", "math.tanh"),
      function<std::sqrt>("sqrt", "math.sqrt"),
      function<rsqrt>("rsqrt", "math.rsqrt"),
      function<std::erf>("erf", "math.erf"),
      function<std::sin>("sin", "math.sin"),
      function<std::cos>("cos", "math.cos"),
      function<std::floor>("floor", "math.floor"),

      // The callers of these rule out the operands for which they are undefined.
      function<negative>(".neg", "arith.negf", Quotient),
      function<std::fabs>(".abs", "math.absf", Quotient),
      {".pow", 2, Quotient, {}, {"math.powf", [](double a, double b) { return std::pow(a, b); }}},
      {".floordiv", 2, Ordered, {"arith.floordivsi", floorDivide, quotientBounds, 1}},
      {".udiv", 2, Ordered, {"arith.divui", floorDivide, quotientBounds, 1}},
      {".urem", 2, Ordered, {"arith.remui", nullptr, [](Interval a, Interval b) {
        return Interval{0, std::min(a.high, b.high - 1)};
      }}},
      {".shl", 2, Ordered, {"arith.shli", [](int64_t a, int64_t b) { return a << b; },
                            [](Interval a, Interval b) {
        return b.high > 30 ? Interval() : corners<std::multiplies<>>(a, {1 << b.low, 1 << b.high});
      }, 0}},
      {".shr", 2, Ordered, {"arith.shrsi", [](int64_t a, int64_t b) { return a >> b; },
                            [](Interval a, Interval b) {
        return b.high > 31 ? Interval() : Interval{a.low >> (a.low < 0 ? b.low : b.high),
                                                   a.high >> (a.high < 0 ? b.high : b.low)};
      }, 0}},
  };
  // clang-format on
  return table;
}

} // namespace attile::frontend
