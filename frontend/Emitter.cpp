// Locations, errors and the host part.

#include "frontend/Emitter.h"

#include "dialect/Host.h"
#include "dialect/Locations.h"
#include "frontend/Numbers.h"

using namespace mlir;

namespace attile::frontend {

mlir::Location Emitter::location() const {
  mlir::Location place =
      FileLineColLoc::get(builder.getContext(), site.source->file,
                          site.position.line, site.position.column);
  return site.caller ? CallSiteLoc::get(place, site.caller) : place;
}

void Emitter::fail(Error::Kind kind, std::string message) const {
  throw Error{kind, std::move(message), tile::placesOf<Location>(location())};
}

Type Emitter::type(Element element, ArrayRef<int64_t> shape) const {
  Type scalar = typeOf(element, builder.getContext());
  if (shape.empty())
    return scalar;
  if (shape.size() > MaxRank)
    fail(Error::Kind::Value, "a tile has at most {} axes, not {}", MaxRank,
         shape.size());
  int64_t elements = 1;
  for (int64_t size : shape) {
    if (size < 1)
      fail(Error::Kind::Value, "a tile of shape {} has no elements",
           describe(shape));
    elements *= std::min<int64_t>(size, MaxTileElements + 1);
    if (elements > MaxTileElements)
      fail(Error::Kind::Value,
           "a tile of shape {} is too large; the limit is {} elements",
           describe(shape), MaxTileElements);
  }
  return RankedTensorType::get(shape, scalar);
}

TypedAttr Emitter::attribute(const Number &value, Type type) const {
  if (auto tile = dyn_cast<RankedTensorType>(type))
    return DenseElementsAttr::get(
        tile, Attribute(attribute(value, tile.getElementType())));
  if (auto integer = dyn_cast<IntegerType>(type))
    return IntegerAttr::get(type,
                            APInt(64, value.integer).trunc(integer.getWidth()));
  APFloat real(value.real);
  bool inexact = false;
  real.convert(cast<FloatType>(type).getFloatSemantics(),
               APFloat::rmNearestTiesToEven, &inexact);
  return FloatAttr::get(type, real);
}

void Emitter::beginModule(StringRef kernel, Processors processors) {
  place = processors;
  builder.getContext()->loadDialect<host::HostDialect>();
  module = ModuleOp::create(location());
  hostBuilder.setInsertionPointToEnd(module->getBody());
  auto function = host::FuncOp::create(hostBuilder, location(), kernel);
  hostBuilder.createBlock(&function.getRegion());
}

OwningOpRef<ModuleOp> Emitter::endModule() {
  eraseDeadCode(hostBuilder.getBlock()->getParentOp());
  return std::move(module);
}

OpBuilder &Emitter::host() {
  if (!module)
    fail(Error::Kind::Source,
         "only constants may be computed outside a kernel");
  return hostBuilder;
}

Number Emitter::processors() {
  host();
  OperationState state(location(), host::ProcessorsOp::getOperationName());
  state.addTypes(type(Element::I64));
  Number count = hostScalar(hostOperation(state), place.count);
  count.bounds = {1, MaxIndex};
  return count;
}

Number Emitter::isForGpu() {
  host();
  OperationState state(location(), host::ForGpuOp::getOperationName());
  state.addTypes(type(Element::Bool));
  return hostScalar(hostOperation(state), place.areGpu);
}

Number Emitter::hostScalar(Value value, Number known) {
  known.stage = Number::Stage::Host;
  known.ir = value;
  known.bounds = Interval::of(known.type);
  return known;
}

Value Emitter::hostOperation(OperationState &state) {
  std::vector<const void *> key{state.name.getAsOpaquePointer(),
                                state.types[0].getAsOpaquePointer()};
  for (Value operand : state.operands)
    key.push_back(operand.getAsOpaquePointer());
  for (NamedAttribute named : state.attributes)
    key.push_back(named.getValue().getAsOpaquePointer());
  Value &result = hostOperations[key];
  if (!result)
    result = host().create(state)->getResult(0);
  return result;
}

Value Emitter::hostValue(const Number &number) {
  if (!number.isLiteral())
    return number.ir;
  OperationState state(location(), arith::ConstantOp::getOperationName());
  state.addTypes(type(number.type));
  state.addAttribute("value", attribute(number, state.types[0]));
  return hostOperation(state);
}

Number Emitter::resolve(const Number &number) const {
  if (number.stage == Number::Stage::Host)
    if (auto found = pinned.find(number.ir); found != pinned.end())
      return found->second;
  return number;
}

Number Emitter::pin(const Number &given) {
  Number number = resolve(given);
  if (number.isLiteral())
    return number;
  assert(!number.onDevice() && "only the host's values are known");
  Number literal = number.integer, same;
  if (number.type == Element::Bool) {
    literal = number.integer != 0;
    same = number.integer ? number : apply(*this, "~", number);
  } else if (isFloat(number.type)) {
    literal = number.real;
    same = std::isnan(number.real) ? apply(*this, "!=", number, number)
                                   : apply(*this, "==", number, literal);
  } else {
    same = apply(*this, "==", number, literal);
  }
  if (!same.isLiteral())
    host::GuardOp::create(host(), location(), same.ir);
  return pinned[number.ir] = literal;
}

void Emitter::require(const Number &given, const Text &message) {
  Number condition = resolve(given);
  if (!condition.integer)
    fail(Error::Kind::Value, message.render());
  if (condition.isLiteral())
    return;
  SmallVector<Value> values;
  for (const auto &[offset, value] : message.holes)
    values.push_back(value.ir);
  host::CheckOp::create(host(), location(), condition.ir, message.format(),
                        values);
  pinned[condition.ir] = true;
}

Number Emitter::classify(Number number) {
  number = resolve(number);
  if (number.stage == Number::Stage::Host && isInteger(number.type) &&
      decide(isWithin(*this, number, Indices)))
    number.bounds = {std::max(number.bounds.low, Indices.low),
                     std::min(number.bounds.high, Indices.high)};
  return number;
}

void Emitter::name(const Object &object, StringRef name) {
  if (const auto *tensor = object.as<TensorRef>()) {
    auto alloc = (*tensor)->base.getDefiningOp<host::AllocOp>();
    if (alloc && alloc.getLabel().empty())
      alloc.setLabel(name);
  }
  const auto *number = object.as<Number>();
  if (!number || number->isLiteral() || name == "_")
    return;
  if (!number->onDevice()) {
    hostNames.try_emplace(number->ir, name);
    return;
  }
  // The first name stays, and a constant has none since its uses are unrelated.
  auto named = [&](mlir::Location place) -> mlir::Location {
    return isa<NameLoc>(place)
               ? place
               : NameLoc::get(builder.getStringAttr(name), place);
  };
  if (auto argument = dyn_cast<BlockArgument>(number->ir))
    argument.setLoc(named(argument.getLoc()));
  else if (Operation *op = number->ir.getDefiningOp();
           !isa<arith::ConstantOp>(op))
    op->setLoc(named(op->getLoc()));
}

} // namespace attile::frontend
