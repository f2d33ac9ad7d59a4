// Opens and closes launches, and passes the host's values into them.

#include "frontend/Emitter.h"

#include "dialect/Host.h"
#include "dialect/Views.h"
#include "frontend/Numbers.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace attile::frontend {

void Emitter::beginLaunch(StringRef kernel) {
  host();
  // The symbol becomes an identifier in other languages.
  std::string stem = kernel.str();
  std::ranges::replace_if(stem, std::not_fn(llvm::isAlnum), '_');
  std::string symbol = stem;
  for (unsigned suffix = 1; module->lookupSymbol(symbol); ++suffix)
    symbol = stem + "_" + std::to_string(suffix);
  builder.setInsertionPointToEnd(module->getBody());
  launch = create<tile::LaunchOp>(symbol);
  builder.setInsertionPointToEnd(launch.getBody());
}

/// Whether two views of one tensor reach the same range of each of its axes.
static Number overlap(Emitter &e, const Tensor &a, const Tensor &b) {
  Number meet = true;
  for (auto [from, to] : {std::pair(&a, &b), {&b, &a}}) {
    std::vector<Number> last = from->origin;
    for (const Tensor::Axis &axis : from->axes)
      if (axis.source >= 0)
        last[axis.source] =
            apply(e, "+", last[axis.source],
                  apply(e, "*", apply(e, "-", axis.extent, 1), axis.step));
    for (auto [end, start] : llvm::zip_equal(last, to->origin))
      meet = apply(e, "&", meet, apply(e, ">=", end, start));
  }
  return meet;
}

void Emitter::findAliases() {
  SmallVector<std::pair<unsigned, const Tensor *>> earlier;
  for (BlockArgument view : launch.getArguments()) {
    auto found = tensors.find(view);
    if (found == tensors.end())
      continue;
    const Tensor &tensor = found->second;
    for (auto [number, other] : earlier)
      if ((tensor.writable || other->writable) && other->base == tensor.base &&
          decide(overlap(*this, tensor, *other)))
        tile::setAliased(launch, number, view.getArgNumber());
    earlier.emplace_back(view.getArgNumber(), &tensor);
  }
}

Operation *Emitter::endLaunch(const std::optional<Number> &points) {
  eraseDeadCode(launch);
  BitVector unused;
  SmallVector<Value> inputs;
  for (auto [argument, input] : llvm::zip(launch.getArguments(), captured)) {
    unused.push_back(argument.use_empty());
    if (!unused.back())
      inputs.push_back(input);
  }
  // Fails only for operations whose signature cannot change.
  (void)launch.eraseArguments(unused);
  findAliases();
  Operation *call =
      host::LaunchOp::create(host(), launch.getLoc(), launch.getSymName(),
                             inputs, points ? hostValue(*points) : Value());
  launch = nullptr;
  captured.clear();
  tensors.clear();
  constants.clear();
  return call;
}

Value Emitter::constant(const Number &value, Type type) {
  TypedAttr key = attribute(value, type);
  Value &result = constants[key];
  if (!result) {
    auto top = OpBuilder::atBlockBegin(launch.getBody());
    result = arith::ConstantOp::create(top, launch.getLoc(), key);
  }
  return result;
}

Value Emitter::capture(Value hostValue, Type type, StringRef name) {
  if (const Value *found = llvm::find(captured, hostValue);
      found != captured.end())
    return launch.getArgument(found - captured.begin());
  captured.push_back(hostValue);
  return launch.addArgument(type, name);
}

Number Emitter::toDevice(const Number &given) {
  if (given.onDevice())
    return given;
  if (!inGrid())
    fail(Error::Kind::Source, "tiles exist only inside a grid");
  Number number = classify(given);
  Element element = number.type;
  if (isFloat(element))
    element = Element::F32;
  else if (isInteger(element) &&
           number.bounds.within(Interval::of(Element::I32)))
    element = Element::I32;
  Number result(number.isLiteral() ? constant(number, type(element))
                                   : capture(number.ir, type(element),
                                             hostNames.lookup(number.ir)));
  result.weak = true;
  result.bounds = number.bounds;
  return result;
}

Value Emitter::viewOf(const Tensor &tensor) {
  if (tensor.sliced)
    return tensor.sliced;
  Value view = capture(tensor.host, tensor.host.getType(), tensor.name());
  tensors.try_emplace(view, tensor).first->second.writable |= tensor.writable;
  return view;
}

std::optional<Tensor> Emitter::readOnlyTensorOf(Value view) const {
  auto found = tensors.find(view);
  if (found == tensors.end() || found->second.local ||
      llvm::any_of(tensors, [&](const auto &other) {
        return other.second.writable && other.second.base == found->second.base;
      }))
    return std::nullopt;
  return found->second;
}

void Emitter::assertion(const Number &condition, const Text &message) {
  if (condition.bounds.is(1))
    return;
  // What one record of a failure on a GPU has room for.
  constexpr size_t MaxValues = 14;
  if (message.holes.size() > MaxValues)
    fail(Error::Kind::Source,
         "in a grid, a message shows at most {} run-time values", MaxValues);
  SmallVector<Value> values;
  for (const auto &[offset, value] : message.holes) {
    if (value.isTile())
      fail(Error::Kind::Type, "a message shows only scalars, not {}",
           describe(value));
    values.push_back(toDevice(value).ir);
  }
  create<tile::AssertOp>(toDevice(condition).ir, message.format(), values);
}

} // namespace attile::frontend
