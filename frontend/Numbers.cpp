#include "frontend/Numbers.h"

#include "frontend/Ranges.h"

#include <ranges>

using namespace mlir;

namespace attile::frontend {

static bool anyOnDevice(ArrayRef<Number> numbers) {
  return std::ranges::any_of(numbers, &Number::onDevice);
}

static int categoryOf(Element type) {
  return isFloat(type) ? 2 : isInteger(type);
}

static bool fits(const Number &number, Element type) {
  return number.bounds.within(Interval::of(type));
}

//===----------------------------------------------------------------------===//
// Promotion and conversion
//===----------------------------------------------------------------------===//

static Element widerOf(Element a, Element b) {
  if (a != b && isFloat(a) && isFloat(b) && bitsOf(a) == bitsOf(b))
    return Element::F32;
  return std::max(a, b);
}

/// As in PyTorch: within a category, tiles decide the type before scalars do,
/// and those before weak ones. But no integer that is known here loses bits.
Promoted promote(Emitter &e, ArrayRef<Number> numbers) {
  auto standing = [](const Number &number) {
    return std::pair(categoryOf(number.type), number.isTile() + !number.weak);
  };
  auto best = std::ranges::max(std::views::transform(numbers, standing));
  Promoted result{Element::Bool, std::ranges::all_of(numbers, &Number::weak)};
  for (const Number &number : numbers)
    if (standing(number) == best)
      result.type = widerOf(result.type, number.type);
  if (!anyOnDevice(numbers))
    return result;
  if (result.type == Element::F64)
    result.type = Element::F32;
  if (!isInteger(result.type))
    return result;

  if (best.second == 0)
    result.type = Element::I32;
  bool tiles = std::ranges::any_of(numbers, &Number::isTile);
  for (const Number &given : numbers) {
    Number number = e.classify(given);
    if (number.weak && !fits(number, result.type))
      result.type = fits(number, Element::I32) || (tiles && number.onDevice())
                        ? std::max(result.type, Element::I32)
                        : Element::I64;
  }
  return result;
}

static int64_t truncateToInteger(double value) {
  llvm::APSInt result(64, /*isUnsigned=*/false);
  bool exact = false;
  APFloat(value).convertToInteger(result, APFloat::rmTowardZero, &exact);
  return result.getSExtValue();
}

/// Converts to a wider or narrower category, outside any launch.
static Number convertKnown(Emitter &e, const Number &number, Element type) {
  if (categoryOf(number.type) == categoryOf(type))
    return number;
  if (type == Element::Bool)
    return truth(e, number);
  Number result = isFloat(type) ? Number(static_cast<double>(number.integer))
                  : isFloat(number.type)
                      ? Number(truncateToInteger(number.real))
                      : Number(number.integer);
  if (number.isLiteral())
    return result;
  bool fromBool = number.type == Element::Bool;
  OperationState state(e.location(),
                       isFloat(type)
                           ? (fromBool ? "arith.uitofp" : "arith.sitofp")
                           : (fromBool ? "arith.extui" : "arith.fptosi"));
  state.addOperands(number.ir);
  state.addTypes(e.type(result.type));
  return Emitter::hostScalar(e.hostOperation(state), result);
}

static Value convertValue(Emitter &e, Value value, Element from, Element to) {
  if (from == to)
    return value;
  if ((isFloat(from) || isFloat(to)) && from != Element::F32 &&
      to != Element::F32)
    return convertValue(e, convertValue(e, value, from, Element::F32),
                        Element::F32, to);
  Type type = e.type(to, tile::shapeOf(value.getType()));
  bool widens = bitsOf(to) > bitsOf(from);
  if (isFloat(from) && isFloat(to))
    return widens ? Value(e.create<arith::ExtFOp>(type, value))
                  : e.create<arith::TruncFOp>(type, value);
  if (isFloat(from))
    return e.create<arith::FPToSIOp>(type, value);
  if (from == Element::Bool)
    return isFloat(to) ? Value(e.create<arith::UIToFPOp>(type, value))
                       : e.create<arith::ExtUIOp>(type, value);
  if (isFloat(to))
    return e.create<arith::SIToFPOp>(type, value);
  return widens ? Value(e.create<arith::ExtSIOp>(type, value))
                : e.create<arith::TruncIOp>(type, value);
}

Number convert(Emitter &e, const Number &given, Element type) {
  Number number = e.resolve(given);
  if (!e.inGrid())
    return convertKnown(e, number, type);
  if (type == Element::Bool)
    number = truth(e, number);
  Value value;
  if (number.isLiteral() && (isFloat(type) || !isFloat(number.type))) {
    number = convertKnown(e, number, type);
    value = e.constant(number, e.type(type));
  } else {
    number = e.toDevice(number);
    value = convertValue(e, number.ir, number.type, type);
  }
  Number result(value);
  if (isFloat(type) || isFloat(number.type))
    return result;
  result.valid = number.valid;
  if (fits(number, type)) {
    result.bounds = number.bounds;
    result.range = number.range;
  }
  return result;
}

Number saturate(Emitter &e, const Number &given, Element type) {
  Number number = e.classify(given);
  if (!isInteger(type) || !isInteger(number.type) || fits(number, type))
    return convert(e, number, type);
  Interval limits = Interval::of(type);
  return convert(
      e,
      apply(e, "maximum", apply(e, "minimum", number, limits.high), limits.low),
      type);
}

Number convertWeakly(Emitter &e, const Number &given, Element type) {
  Number number = e.resolve(given);
  if (!number.onDevice())
    return convertKnown(e, number, type);
  if (!isInteger(type) || number.type != Element::I32)
    number = convert(e, number, std::min(type, Element::F32));
  number.weak = !number.isTile();
  return number;
}

Number truth(Emitter &e, const Number &number) {
  return number.type == Element::Bool ? e.resolve(number)
                                      : apply(e, "!=", number, 0);
}

Number isWithin(Emitter &e, const Number &number, Interval interval) {
  Number above = apply(e, ">=", number, interval.low);
  return apply(e, "&", above, apply(e, "<=", number, interval.high));
}

//===----------------------------------------------------------------------===//
// Shapes and validity
//===----------------------------------------------------------------------===//

Shape broadcastShape(Emitter &e, ArrayRef<Number> numbers) {
  Shape result;
  for (const Number &number : numbers) {
    Shape before = result;
    if (number.shape().size() > result.size())
      result.insert(result.begin(), number.shape().size() - result.size(), 1);
    for (auto [size, other] :
         llvm::zip(llvm::reverse(result), llvm::reverse(number.shape()))) {
      if (size != other && size != 1 && other != 1)
        e.fail(Error::Kind::Value, "the shapes {} and {} do not broadcast",
               describe(before), describe(number.shape()));
      size = std::max(size, other);
    }
  }
  return result;
}

Number moveElements(Emitter &e, const Number &number, ArrayRef<int64_t> shape,
                    llvm::function_ref<Value(Value, Type)> move) {
  Number result = e.toDevice(number);
  result.weak = false;
  result.ir = move(result.ir, e.type(result.type, shape));
  if (result.valid)
    result.valid = move(result.valid, e.type(Element::Bool, shape));
  result.range = nullptr;
  return result;
}

Number reshape(Emitter &e, const Number &number, ArrayRef<int64_t> shape) {
  if (number.shape() == shape)
    return number;
  if (!number.isTile())
    return broadcast(e, number, shape);
  Number result = moveElements(e, number, shape, [&](Value value, Type type) {
    if (!shape.empty())
      return e.builder.createOrFold<tile::ReshapeOp>(e.location(), type, value);
    Shape zeros(number.shape().size(), 0), ones(zeros.size(), 1);
    return Value(e.create<tile::ExtractOp>(type, value, zeros, ones));
  });
  if (number.range && llvm::is_contained(shape, number.range->size))
    result.range = number.range;
  return result;
}

Number broadcast(Emitter &e, const Number &number, ArrayRef<int64_t> shape) {
  if (number.shape() == shape)
    return number;
  if (!number.isTile())
    return moveElements(e, number, shape, [&](Value value, Type type) -> Value {
      return e.create<tile::SplatOp>(type, value);
    });
  Shape padded(number.shape());
  bool possible = padded.size() <= shape.size();
  if (possible)
    padded.insert(padded.begin(), shape.size() - padded.size(), 1);
  for (auto [size, wanted] : llvm::zip(padded, shape))
    possible &= size == wanted || size == 1;
  if (!possible)
    e.fail(Error::Kind::Value, "{} does not broadcast to {}", describe(number),
           shape.empty() ? "a scalar" : describe(shape));
  Number source = reshape(e, number, padded);
  if (source.shape() == shape)
    return source;
  return moveElements(e, source, shape, [&](Value value, Type type) -> Value {
    return e.create<tile::BroadcastOp>(type, value);
  });
}

Number validityOf(const Number &number) {
  return number.valid ? Number(number.valid) : Number(true);
}

Number only(Emitter &e, const Number &number, const Number &condition) {
  if (condition.bounds.is(1))
    return number;
  Shape shape = broadcastShape(e, {number, condition});
  Number result = e.toDevice(broadcast(e, number, shape));
  Number valid = apply(e, "&", validityOf(result), condition);
  result.valid = e.toDevice(broadcast(e, valid, shape)).ir;
  result.range = nullptr;
  return result;
}

//===----------------------------------------------------------------------===//
// Operations
//===----------------------------------------------------------------------===//

/// The operation of the row `op` on operands that have been promoted.
static OperationState stateOf(Emitter &e, const Elementwise &op, bool floats,
                              ValueRange operands, Type result) {
  OperationState state(e.location(),
                       floats ? op.floats.operation : op.integers.operation,
                       operands, result);
  if (op.kind == Elementwise::Kind::Compare)
    state.addAttribute("predicate",
                       e.builder.getI64IntegerAttr(
                           floats ? static_cast<int>(op.floats.predicate)
                                  : static_cast<int>(op.integers.predicate)));
  return state;
}

static Interval boundsOf(const Elementwise &op, ArrayRef<Number> x) {
  if (!op.integers.bounds || isFloat(x[0].type) || isFloat(x[1].type))
    return op.kind == Elementwise::Kind::Compare ? Interval{0, 1} : Interval{};
  return op.integers.bounds(x[0].bounds, x[1].bounds);
}

/// The operand that an operation on integers leaves as it is, if there is one.
static const Number *unchanged(const Elementwise &op, ArrayRef<Number> x,
                               Element type) {
  if (isFloat(type))
    return nullptr;
  if (op.name == "minimum" || op.name == "maximum")
    for (int lower : {0, 1})
      if (x[lower].bounds.high <= x[1 - lower].bounds.low)
        return &x[op.name == "minimum" ? lower : 1 - lower];
  if (!op.integers.identity)
    return nullptr;
  int64_t identity = *op.integers.identity & (type == Element::Bool ? 1 : -1);
  if (x[1].bounds.is(identity))
    return &x[0];
  bool commutes =
      op.kind == Elementwise::Kind::Bits || op.name == "+" || op.name == "*";
  return commutes && x[0].bounds.is(identity) ? &x[1] : nullptr;
}

static Number applyOnHost(Emitter &e, const Elementwise &op,
                          SmallVector<Number> x, Element type) {
  Interval bounds = boundsOf(op, x);
  for (Number &operand : x)
    operand = convertKnown(e, operand, type);
  Number result = isFloat(type)
                      ? Number(op.floats.fold(x[0].real, x.back().real))
                      : Number(op.integers.fold(x[0].integer, x[1].integer));
  if (op.kind == Elementwise::Kind::Compare || type == Element::Bool)
    result = result.integer != 0 || result.real != 0;
  if (std::ranges::all_of(x, &Number::isLiteral) ||
      (!isFloat(type) && bounds.low == bounds.high))
    return result;
  if (const Number *same = unchanged(op, x, type))
    return *same;
  SmallVector<Value> values;
  for (const Number &operand : x)
    values.push_back(e.hostValue(operand));
  OperationState state =
      stateOf(e, op, isFloat(type), values, e.type(result.type));
  result = Emitter::hostScalar(e.hostOperation(state), result);
  if (isInteger(result.type))
    result.bounds = bounds;
  return e.resolve(result);
}

/// A range's index plus a scalar is the index of another range.
static std::shared_ptr<const Range> rangeOf(Emitter &e, const Elementwise &op,
                                            ArrayRef<Number> x) {
  bool swapped = op.name == "+" && x[1].range;
  const Number &index = x[swapped], &offset = x.back().range ? x[0] : x.back();
  if ((op.name != "+" && op.name != "-") || !index.range || offset.isTile() ||
      offset.valid || !isInteger(offset.type))
    return nullptr;
  return std::make_shared<Range>(shift(e, *index.range, op.name, offset));
}

static Number applyOnDevice(Emitter &e, const Elementwise &op,
                            SmallVector<Number> x, Promoted common) {
  Shape shape = broadcastShape(e, x);
  for (Number &operand : x)
    operand = e.classify(operand);
  Element &type = common.type;
  if (common.weak && isInteger(type) &&
      !boundsOf(op, x).within(Interval::of(Element::I32)))
    type = Element::I64;
  std::shared_ptr<const Range> range = rangeOf(e, op, x);
  Number valid = true;
  SmallVector<Value> values;
  for (Number &operand : x) {
    operand =
        op.kind == Elementwise::Kind::Ring || op.kind == Elementwise::Kind::Bits
            ? convert(e, operand, type)
            : saturate(e, operand, type);
    if (operand.valid && op.kind != Elementwise::Kind::Compare)
      valid = apply(e, "&", valid, validityOf(operand));
    operand = broadcast(e, operand, shape);
    values.push_back(operand.ir);
  }

  Interval bounds = boundsOf(op, x);
  if (op.kind == Elementwise::Kind::Compare && shape.empty() &&
      bounds.low == bounds.high)
    return bounds.is(1);
  bool exact = isInteger(type) && bounds.within(Interval::of(type)) &&
               !Interval().within(bounds);
  Number result;
  if (const Number *same = unchanged(op, x, type)) {
    result = Number(same->ir);
    result.bounds = same->bounds;
  } else {
    bool widened =
        op.kind == Elementwise::Kind::Function && type != Element::F32;
    if (widened)
      values[0] = convertValue(e, values[0], type, Element::F32);
    OperationState state = stateOf(e, op, isFloat(type), values,
                                   op.kind == Elementwise::Kind::Compare
                                       ? e.type(Element::Bool, shape)
                                       : values[0].getType());
    if (exact && op.kind == Elementwise::Kind::Ring)
      state.addAttribute("overflowFlags",
                         e.builder.getAttr<arith::IntegerOverflowFlagsAttr>(
                             arith::IntegerOverflowFlags::nsw));
    Value value = e.builder.create(state)->getResult(0);
    result =
        Number(widened ? convertValue(e, value, Element::F32, type) : value);
    if (exact)
      result.bounds = bounds;
  }
  result.weak = common.weak;
  if (!isInteger(result.type))
    return result;
  result = only(e, result, valid);
  result.range = std::move(range);
  return result;
}

static bool isTiny(Element type) {
  return type == Element::F8E4M3 || type == Element::F8E5M2;
}

Number apply(Emitter &e, StringRef name, ArrayRef<Number> operands) {
  ArrayRef<Elementwise> table = elementwiseOperations();
  const Elementwise &op = *std::ranges::find(table, name, &Elementwise::name);
  SmallVector<Number> x;
  for (const Number &operand : operands) {
    if (op.kind == Elementwise::Kind::Bits && isFloat(operand.type))
      e.fail(Error::Kind::Type, "'{}' needs integers or bools, not {}", name,
             describe(operand));
    x.push_back(e.resolve(operand));
  }
  if (op.define)
    return op.define(e, x);

  bool device = anyOnDevice(x);
  Promoted common = promote(e, x);
  bool real = op.kind == Elementwise::Kind::Quotient ||
              op.kind == Elementwise::Kind::Function;
  if ((real && !isFloat(common.type)) || isTiny(common.type))
    common.type = device ? Element::F32 : Element::F64;
  else if (common.type == Element::Bool && op.kind != Elementwise::Kind::Bits)
    common.type = device ? Element::I32 : Element::I64;
  return device ? applyOnDevice(e, op, std::move(x), common)
                : applyOnHost(e, op, std::move(x), common.type);
}

Number where(Emitter &e, const Number &given, const Number &first,
             const Number &second) {
  Number condition = truth(e, given);
  Number a = e.resolve(first), b = e.resolve(second);
  if (a.type == Element::Bool && b.type == Element::Bool && a.isLiteral() &&
      b.isLiteral() && a.integer != b.integer)
    return a.integer ? condition : apply(e, "~", condition);

  if (!anyOnDevice({condition, a, b})) {
    Element type = promote(e, {a, b}).type;
    a = convertKnown(e, a, type);
    b = convertKnown(e, b, type);
    if (condition.isLiteral())
      return condition.integer ? a : b;
    OperationState state(e.location(), "arith.select",
                         {condition.ir, e.hostValue(a), e.hostValue(b)},
                         e.type(type));
    Number result =
        Emitter::hostScalar(e.hostOperation(state), condition.integer ? a : b);
    result.bounds = a.bounds.hull(b.bounds);
    return result;
  }

  // A bool never decides the type, but it tells `promote` of the device.
  Number placed = e.toDevice(condition);
  Promoted common = promote(e, {placed, a, b});
  Shape shape = broadcastShape(e, {condition, a, b});
  Number valid = true;
  if (a.valid || b.valid)
    valid = where(e, condition, validityOf(a), validityOf(b));
  bool weak = a.weak && b.weak && shape.empty();
  a = broadcast(e, saturate(e, a, common.type), shape);
  b = broadcast(e, saturate(e, b, common.type), shape);
  Number result(condition.isLiteral()
                    ? (condition.integer ? a.ir : b.ir)
                    : Value(e.create<arith::SelectOp>(
                          broadcast(e, placed, shape).ir, a.ir, b.ir)));
  result.weak = weak;
  result.bounds = a.bounds.hull(b.bounds);
  return isInteger(result.type) ? only(e, result, valid) : result;
}

} // namespace attile::frontend
