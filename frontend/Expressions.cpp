// Evaluates expressions.

#include "frontend/Coercions.h"
#include "frontend/Evaluator.h"
#include "frontend/Modules.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"

namespace attile::frontend {
using ast::Expression;

static constexpr unsigned MaxDepth = 400, MaxSteps = 200'000;
/// Of the items in a tuple, at any depth; and of the bytes in a string.
static constexpr size_t MaxItems = 1024, MaxBytes = 1 << 16;

Evaluator::Visit::Visit(Evaluator &evaluator, ast::Position at)
    : position(evaluator.e.site.position),
      depth(evaluator.depth, evaluator.depth + 1) {
  // What the prelude does happens where the user called it.
  if (evaluator.frame->module != &prelude())
    evaluator.e.site.position = at;
  if (evaluator.depth > MaxDepth)
    evaluator.e.fail(Error::Kind::Source,
                     "this is nested too deeply, counting the calls around it; "
                     "the limit is {}",
                     MaxDepth);
  if (++evaluator.steps > MaxSteps)
    evaluator.e.fail(Error::Kind::Source,
                     "this kernel is too long once its calls and its host "
                     "loops are unrolled; the limit is {} expressions and "
                     "statements. Does a loop never end?",
                     MaxSteps);
}

static size_t weightOf(const Object &object) {
  size_t weight = 1;
  if (const auto *grid = object.as<Grid>())
    weight += weightOf(grid->axes);
  if (const auto *tuple = object.as<Tuple>())
    for (const Object &item : tuple->items)
      weight += weightOf(item);
  return weight;
}

Object Evaluator::bounded(Object object) {
  if (weightOf(object) > MaxItems + 1)
    e.fail(Error::Kind::Value, "a tuple holds at most {} items", MaxItems);
  if (const auto *text = object.as<Text>();
      text &&
      (text->literal.size() > MaxBytes || text->holes.size() > MaxItems))
    e.fail(Error::Kind::Value,
           "this string is too long; the limit is {} bytes and {} values",
           MaxBytes, MaxItems);
  return object;
}

Object Evaluator::lookUp(StringRef name) {
  for (Frame *scope = frame; scope; scope = scope->parent) {
    auto found = scope->variables.find(name);
    if (found == scope->variables.end())
      continue;
    if (const auto *unavailable = found->second.as<Unavailable>())
      e.fail(Error::Kind::Source, "'{}' {}", name, unavailable->reason);
    return found->second;
  }
  if (std::optional<Object> builtin = findBuiltin(name))
    return *builtin;
  std::vector<StringRef> names;
  for (Frame *scope = frame; scope; scope = scope->parent)
    llvm::append_range(names, llvm::make_first_range(scope->variables));
  llvm::append_range(names, builtinNames());
  e.fail(Error::Kind::Source, "'{}' is not defined{}", name,
         suggest(name, names));
}

Number Evaluator::condition(const Object &object) {
  if (const auto *number = object.as<Number>()) {
    if (number->isTile())
      e.fail(Error::Kind::Type,
             "a condition must be a scalar, not {}; use &, |, ~ and where() on "
             "tiles, or .any() or .all()",
             describe(object));
    return truth(e, *number);
  }
  if (const auto *tuple = object.as<Tuple>())
    return !tuple->items.empty();
  if (const auto *text = object.as<Text>())
    return !text->literal.empty() || !text->holes.empty();
  if (object.is<TensorRef>())
    e.fail(Error::Kind::Type,
           "a tensor is not a condition; did you mean 'is not None'?{}",
           e.inGrid() ? "" : " The host part cannot read its elements");
  return !object.is<None>();
}

std::vector<Object> Evaluator::unroll(const Object &iterable) {
  if (const auto *tuple = iterable.as<Tuple>())
    return tuple->items;
  std::vector<Object> items;
  if (const auto *text = iterable.as<Text>(); text && text->holes.empty()) {
    for (char byte : text->literal) {
      if ((byte & 0xC0) != 0x80 || items.empty())
        items.emplace_back(Text());
      std::get<Text>(items.back()).literal += byte;
    }
    return items;
  }
  const auto *steps = iterable.as<Steps>();
  if (!steps)
    failExpected(e, iterable, "what is unpacked or looped over",
                 "a tuple, range(...) or tiles(...)");
  int64_t count = asConstant(e, countOf(e, *steps), "the length of this range");
  if (std::cmp_greater(count, MaxItems))
    e.fail(Error::Kind::Value,
           "cannot unroll {} iterations; the limit is {}. Loop inside a grid",
           count, MaxItems);
  for (int64_t index = 0; index < count; ++index) {
    Number item =
        apply(e, "+", steps->start, apply(e, "*", steps->step, index));
    items.push_back(steps->tiles ? Range{item, steps->stop, steps->step.integer}
                                 : Object(item));
  }
  if (steps->reversed)
    std::ranges::reverse(items);
  return items;
}

std::vector<Object> Evaluator::evaluateItems(ArrayRef<Expression> nodes) {
  std::vector<Object> items;
  for (const Expression &node : nodes) {
    if (node.kind == Expression::Kind::Starred)
      llvm::append_range(items, unroll(evaluate(node.operands[0])));
    else
      items.push_back(evaluate(node));
  }
  return items;
}

Object Evaluator::evaluateCall(const Expression &node) {
  Object callee = evaluate(node.operands[0]);
  ArrayRef<Expression> given = ArrayRef(node.operands).drop_front();
  ArrayRef<Expression> positional =
      given.take_until([](const Expression &item) {
        return item.kind == Expression::Kind::Labelled;
      });
  Arguments arguments{evaluateItems(positional)};
  for (const Expression &keyword : given.drop_front(positional.size()))
    arguments.keywords.emplace_back(keyword.text,
                                    evaluate(keyword.operands[0]));
  return bounded(call(callee, std::move(arguments)));
}

Object Evaluator::evaluateUnary(const Expression &node) {
  Object operand = evaluate(node.operands[0]);
  if (node.text == "not")
    return apply(e, "~", condition(operand));
  Number number = asNumber(e, operand, "the operand of '" + node.text + "'");
  if (node.text == "+")
    return number;
  return apply(e, node.text == "-" ? "negative" : "~", number);
}

Object Evaluator::binary(StringRef symbol, const Object &a, const Object &b) {
  if (a.is<Range>() && (symbol == "+" || symbol == "-"))
    return shift(e, *a.as<Range>(), symbol,
                 asInteger(e, b, "what moves a range"));
  if (b.is<Range>() && symbol == "+" && a.is<Number>())
    return binary(symbol, b, a);
  if (symbol == "+" && a.is<Text>() && b.is<Text>())
    return bounded(Text(*a.as<Text>()) += *b.as<Text>());
  if (symbol == "+" && a.is<Tuple>() && b.is<Tuple>()) {
    Tuple joined{a.as<Tuple>()->items};
    llvm::append_range(joined.items, b.as<Tuple>()->items);
    return bounded(joined);
  }
  if (symbol == "*" && a.is<Tuple>()) {
    Tuple repeated;
    for (int64_t left = asConstant(e, b, "how often a tuple repeats");
         left > 0 && !a.as<Tuple>()->items.empty() &&
         repeated.items.size() <= MaxItems;
         --left)
      llvm::append_range(repeated.items, a.as<Tuple>()->items);
    return bounded(repeated);
  }
  Number left = asNumber(e, a, "the left side of '" + symbol + "'");
  Number right = asNumber(e, b, "the right side of '" + symbol + "'");
  return symbol == "@" ? dot(e, left, right, /*tf32=*/false)
                       : apply(e, symbol, left, right);
}

Number Evaluator::equal(const Object &a, const Object &b) {
  if (a.is<Number>() && b.is<Number>())
    return apply(e, "==", *a.as<Number>(), *b.as<Number>());
  for (const Object *side : {&a, &b}) {
    const Object &other = side == &a ? b : a;
    if ((side->is<TensorRef>() || side->is<Range>()) && !other.is<None>())
      asNumber(e, *side, "what is compared");
  }
  const auto *left = a.as<Tuple>(), *right = b.as<Tuple>();
  if (!left || !right || left->items.size() != right->items.size())
    return identical(a, b);
  Number all = true;
  for (auto [x, y] : llvm::zip(left->items, right->items))
    all = apply(e, "&", all, equal(x, y));
  return all;
}

Object Evaluator::compare(StringRef symbol, const Object &a, const Object &b) {
  if (symbol == "is" || symbol == "is not") {
    auto varies = [](const Object &side) {
      return side.is<Number>() && !side.as<Number>()->isLiteral();
    };
    if (a.is<Number>() && b.is<Number>() && (varies(a) || varies(b)))
      e.fail(Error::Kind::Source, "compare numbers with '==', not with 'is'");
    return Number(identical(a, b) == (symbol == "is"));
  }
  if (symbol == "in" || symbol == "not in") {
    Number found =
        a.is<Text>() && b.is<Text>() &&
        StringRef(b.as<Text>()->literal).contains(a.as<Text>()->literal);
    for (const Object &item : unroll(b))
      found = apply(e, "|", found, equal(a, item));
    return symbol == "in" ? found : apply(e, "~", found);
  }
  if ((symbol == "==" || symbol == "!=") && !(a.is<Number>() && b.is<Number>()))
    return symbol == "==" ? equal(a, b) : apply(e, "~", equal(a, b));
  return binary(symbol, a, b);
}

Object Evaluator::evaluateComparison(const Expression &node) {
  Object left = evaluate(node.operands[0]);
  Number all = true;
  for (const Expression &link : ArrayRef(node.operands).drop_front()) {
    if (all.isLiteral() && !all.integer)
      break;
    Visit visit(*this, link.position);
    Object right = evaluate(link.operands[0]);
    Number holds = *compare(link.text, left, right).as<Number>();
    all = all.isLiteral() ? holds : apply(e, "&", all, holds);
    left = std::move(right);
  }
  return all;
}

Object Evaluator::choose(const Number &given,
                         llvm::function_ref<Object()> first,
                         llvm::function_ref<Object()> second) {
  Number test = settle(given);
  if (test.isLiteral())
    return test.integer ? first() : second();
  constexpr StringRef Chosen = "<chosen>";
  auto keep = [&](Object value) {
    frame->variables[Chosen] = std::move(value);
  };
  branch(test, [&] { keep(first()); }, [&] { keep(second()); });
  Object result = frame->variables.extract(Chosen).mapped();
  if (const auto *unavailable = result.as<Unavailable>())
    e.fail(Error::Kind::Type, "this value " + unavailable->reason);
  return result;
}

Object Evaluator::evaluateLogical(const Expression &node) {
  Object left = evaluate(node.operands[0]);
  auto right = [&] { return evaluate(node.operands[1]); };
  auto kept = [&] { return left; };
  return node.text == "and" ? choose(condition(left), right, kept)
                            : choose(condition(left), kept, right);
}

Object Evaluator::evaluateSlice(const Expression &node) {
  auto part = [&](size_t index) -> std::optional<Number> {
    Object value = evaluate(node.operands[index]);
    if (value.is<None>())
      return std::nullopt;
    return asInteger(e, value, "a slice's bound");
  };
  return Slice{part(0), part(1), part(2)};
}

Object Evaluator::subscript(const Object &object, const Object &index) {
  if (const auto *tensor = object.as<TensorRef>())
    return read(e, **tensor, index);
  if (const auto *number = object.as<Number>())
    return frontend::subscript(e, *number, index);
  if (!object.is<Tuple>() && !object.is<Text>())
    failExpected(e, object, "what is indexed", "a tensor, a tile or a tuple");
  std::vector<Object> items = unroll(object);
  if (!index.is<Slice>())
    return items[asPosition(e, index, items.size(), describe(object))];
  auto [first, step, count] = select(e, *index.as<Slice>(), items.size());
  Tuple part;
  Text text;
  for (int64_t taken = 0; taken < count; ++taken)
    text += show(part.items.emplace_back(items[first + taken * step]));
  return object.is<Text>() ? Object(text) : part;
}

Object Evaluator::evaluateComprehension(const Expression &node) {
  std::vector<Object> items = unroll(evaluate(node.operands[2]));
  llvm::SaveAndRestore scope(frame,
                             &frames.emplace_back(Frame{frame->module, frame}));
  Tuple result;
  for (const Object &item : items) {
    assign(node.operands[1], item);
    if (node.operands.size() < 4 ||
        asFlag(e, condition(evaluate(node.operands[3])), "this filter"))
      result.items.push_back(evaluate(node.operands[0]));
  }
  return bounded(result);
}

Object Evaluator::evaluate(const Expression &node) {
  Visit visit(*this, node.position);
  auto operand = [&](size_t index) { return evaluate(node.operands[index]); };
  switch (node.kind) {
    using enum Expression::Kind;
  case Name:
    return lookUp(node.text);
  case Singleton:
    if (node.text == "None")
      return None();
    return node.text == "..." ? Object(Ellipsis())
                              : Number(node.text == "True");
  case Integer:
    return Number(node.integer);
  case Float:
    return Number(node.real);
  case String:
    return Text{node.text};
  case Format: {
    Text text;
    for (const Object &part : evaluateItems(node.operands))
      text += show(part);
    return bounded(text);
  }
  case Tuple:
    return bounded(frontend::Tuple{evaluateItems(node.operands)});
  case Unary:
    return evaluateUnary(node);
  case Binary: {
    Object left = operand(0);
    return binary(node.text, left, operand(1));
  }
  case Comparison:
    return evaluateComparison(node);
  case Logical:
    return evaluateLogical(node);
  case Conditional:
    return choose(
        condition(operand(0)), [&] { return operand(1); },
        [&] { return operand(2); });
  case Call:
    return evaluateCall(node);
  case Attribute:
    return member(operand(0), node.text);
  case Subscript: {
    Object object = operand(0);
    return subscript(object, operand(1));
  }
  case Slice:
    return evaluateSlice(node);
  case Lambda:
    return define(*node.function);
  case Comprehension:
    return evaluateComprehension(node);
  case Starred:
  case Labelled:
    break;
  }
  llvm_unreachable("the parent of such a node evaluates it");
}

} // namespace attile::frontend
