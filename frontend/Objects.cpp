#include "frontend/Objects.h"

#include "runtime/Format.h"

#include "dialect/Host.h"
#include "frontend/Diagnostics.h"

using namespace mlir;

namespace attile::frontend {
namespace {
struct ElementInfo {
  StringRef name;
  unsigned bits;
};

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
} // namespace

static constexpr ElementInfo Elements[] = {
    {"bool", 1},   {"i8", 8},   {"i32", 32},  {"i64", 64}, {"f8e4m3", 8},
    {"f8e5m2", 8}, {"f16", 16}, {"bf16", 16}, {"f32", 32}, {"float", 64}};

StringRef nameOf(Element type) { return Elements[static_cast<int>(type)].name; }
unsigned bitsOf(Element type) { return Elements[static_cast<int>(type)].bits; }

std::optional<Element> findElement(StringRef name) {
  for (int index : llvm::seq(static_cast<int>(Element::F64)))
    if (Elements[index].name == name)
      return static_cast<Element>(index);
  return std::nullopt;
}

Type typeOf(Element type, MLIRContext *context) {
  switch (type) {
  case Element::F8E4M3:
    return Float8E4M3FNType::get(context);
  case Element::F8E5M2:
    return Float8E5M2Type::get(context);
  case Element::F16:
    return Float16Type::get(context);
  case Element::BF16:
    return BFloat16Type::get(context);
  case Element::F32:
    return Float32Type::get(context);
  case Element::F64:
    return Float64Type::get(context);
  default:
    return IntegerType::get(context, bitsOf(type));
  }
}

Element elementOf(Type scalarOrTile) {
  Type scalar = getElementTypeOrSelf(scalarOrTile);
  int index = 0;
  while (typeOf(static_cast<Element>(index), scalar.getContext()) != scalar)
    ++index;
  return static_cast<Element>(index);
}

Interval Interval::of(Element type) {
  if (type == Element::Bool)
    return {0, 1};
  return {llvm::minIntN(bitsOf(type)), llvm::maxIntN(bitsOf(type))};
}

Number::Number(Value value)
    : stage(Stage::Device), type(elementOf(value.getType())), weak(false),
      ir(value), bounds(Interval::of(type)) {}

std::string Tensor::name() const {
  StringRef label = base.getDefiningOp()->getAttrOfType<StringAttr>("label");
  return label.empty() ? "the tensor" : label.str();
}

/// A literal, or a host scalar in this call, as Python prints it.
static std::string showKnown(const Number &number) {
  if (number.type == Element::Bool)
    return number.integer ? "True" : "False";
  if (!isFloat(number.type))
    return std::to_string(number.integer);
  return text::real(number.real);
}

Text &Text::operator+=(const Text &other) {
  for (const auto &[offset, value] : other.holes)
    holes.emplace_back(literal.size() + offset, value);
  literal += other.literal;
  return *this;
}

std::string Text::format() const {
  std::string result;
  auto hole = holes.begin();
  for (size_t offset = 0;; ++offset) {
    for (; hole != holes.end() && hole->first == offset; ++hole)
      result += "{}";
    if (offset == literal.size())
      return result;
    char c = literal[offset];
    result.append(c == '{' || c == '}' ? 2 : 1, c);
  }
}

std::string Text::render() const {
  std::string result = literal;
  for (const auto &[offset, value] : llvm::reverse(holes))
    result.insert(offset, value.onDevice() ? "?" : showKnown(value));
  return result;
}

std::string describe(ArrayRef<int64_t> shape) {
  Tuple sizes;
  for (int64_t size : shape)
    sizes.items.emplace_back(Number(size));
  return show(sizes).literal;
}

static std::string describeNumber(const Number &number) {
  std::string type = nameOf(number.type).str();
  if (number.isTile())
    return "a " + describe(number.shape()) + " tile of " + type;
  if (!number.weak && number.type != Element::Bool)
    return "a scalar of " + type;
  return isFloat(number.type)     ? "a float"
         : isInteger(number.type) ? "an int"
                                  : "a bool";
}

std::string describe(const Object &object) {
  using String = std::string;
  return std::visit(
      Overloaded{[](None) -> String { return "None"; },
                 [](Ellipsis) -> String { return "'...'"; },
                 [](const Number &number) { return describeNumber(number); },
                 [](const Text &) -> String { return "a string"; },
                 [](Element type) { return "the type " + nameOf(type).str(); },
                 [](const Tuple &tuple) {
                   return "a tuple of " + std::to_string(tuple.items.size());
                 },
                 [](const Slice &) -> String { return "a slice"; },
                 [](const Range &range) {
                   return "a range of " + std::to_string(range.size);
                 },
                 [](const Steps &steps) -> String {
                   return steps.tiles ? "tiles(...)" : "range(...)";
                 },
                 [](const Grid &) -> String { return "grid(...)"; },
                 [](const Ragged &) -> String { return "ragged(...)"; },
                 [](const TensorRef &tensor) {
                   return "a tensor of " + nameOf(tensor->type).str() +
                          " with " + counted(tensor->rank(), "axis", "axes");
                 },
                 [](const CallableRef &) -> String { return "a function"; },
                 [](Softmax) -> String { return "a Softmax"; },
                 [](Namespace) -> String { return "a module"; },
                 [](const Unavailable &) -> String { return "undefined"; }},
      static_cast<const Object::variant &>(object));
}

Text show(const Object &object) {
  if (const auto *number = object.as<Number>())
    return number->isLiteral() ? Text{showKnown(*number)}
                               : Text{"", {{0, *number}}};
  if (const auto *text = object.as<Text>())
    return *text;
  if (const auto *type = object.as<Element>())
    return {nameOf(*type).str()};
  if (const auto *range = object.as<Range>())
    return Text{"span"} +=
           show(Tuple{{range->start, Number(range->size), range->stop}});
  const auto *tuple = object.as<Tuple>();
  if (!tuple)
    return {describe(object)};
  Text text{"("};
  for (const Object &item : tuple->items) {
    StringRef quote = item.is<Text>() ? "'" : "";
    text += &item == tuple->items.data() ? "" : ", ";
    ((text += quote) += show(item)) += quote;
  }
  return text += tuple->items.size() == 1 ? ",)" : ")";
}

static bool sameNumber(const Number &a, const Number &b) {
  return a.stage == b.stage && a.type == b.type && a.weak == b.weak &&
         a.ir == b.ir && a.valid == b.valid &&
         (!a.isLiteral() ||
          (a.integer == b.integer && llvm::bit_cast<uint64_t>(a.real) ==
                                         llvm::bit_cast<uint64_t>(b.real)));
}

/// For objects of one kind that hold no numbers that control flow may change.
static bool sameLeaf(const Object &a, const Object &b) {
  if (const auto *text = a.as<Text>())
    return text->literal == b.as<Text>()->literal &&
           llvm::equal(text->holes, b.as<Text>()->holes,
                       [](const auto &x, const auto &y) {
                         return x.first == y.first &&
                                sameNumber(x.second, y.second);
                       });
  if (const auto *type = a.as<Element>())
    return *type == *b.as<Element>();
  if (const auto *tensor = a.as<TensorRef>())
    return *tensor == *b.as<TensorRef>();
  if (const auto *callable = a.as<CallableRef>())
    return *callable == *b.as<CallableRef>();
  if (const auto *softmax = a.as<Softmax>())
    return softmax->cell == b.as<Softmax>()->cell;
  if (const auto *space = a.as<Namespace>())
    return space->frame == b.as<Namespace>()->frame;
  if (const auto *grid = a.as<Grid>())
    return identical(grid->axes, b.as<Grid>()->axes);
  if (const auto *ragged = a.as<Ragged>())
    return ragged->starts == b.as<Ragged>()->starts &&
           ragged->size == b.as<Ragged>()->size;
  return !a.is<Slice>();
}

/// For a `Range` or `Steps`.
template <typename T>
static std::optional<Object> zipEnds(T a, const T &b, Combine combine) {
  std::optional<Number> start = combine(a.start, b.start);
  std::optional<Number> stop = combine(a.stop, b.stop);
  if (!start || !stop)
    return std::nullopt;
  a.start = *start;
  a.stop = *stop;
  return a;
}

std::optional<Object> zipNumbers(const Object &a, const Object &b,
                                 Combine combine) {
  if (a.index() != b.index())
    return std::nullopt;
  if (const auto *number = a.as<Number>())
    return combine(*number, *b.as<Number>());
  if (const auto *range = a.as<Range>()) {
    if (range->size != b.as<Range>()->size)
      return std::nullopt;
    return zipEnds(*range, *b.as<Range>(), combine);
  }
  if (const auto *steps = a.as<Steps>()) {
    const Steps &other = *b.as<Steps>();
    if (steps->tiles != other.tiles || steps->reversed != other.reversed ||
        !sameNumber(steps->step, other.step))
      return std::nullopt;
    return zipEnds(*steps, other, combine);
  }
  const auto *tuple = a.as<Tuple>(), *other = b.as<Tuple>();
  if (!tuple)
    return sameLeaf(a, b) ? std::optional(a) : std::nullopt;
  if (tuple->items.size() != other->items.size() ||
      tuple->fields != other->fields)
    return std::nullopt;
  Tuple result{{}, tuple->fields};
  for (auto [x, y] : llvm::zip(tuple->items, other->items)) {
    std::optional<Object> item = zipNumbers(x, y, combine);
    if (!item)
      return std::nullopt;
    result.items.push_back(std::move(*item));
  }
  return result;
}

Object mapNumbers(const Object &object,
                  llvm::function_ref<Number(const Number &)> change) {
  return zipNumbers(object, object,
                    [&](const Number &number, const Number &) {
                      return change(number);
                    })
      .value_or(object);
}

bool identical(const Object &a, const Object &b) {
  return zipNumbers(a, b,
                    [](const Number &x, const Number &y) {
                      return sameNumber(x, y) ? std::optional(x) : std::nullopt;
                    })
      .has_value();
}

} // namespace attile::frontend
