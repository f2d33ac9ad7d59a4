// Executes statements.

#include "frontend/Coercions.h"
#include "frontend/Evaluator.h"
#include "frontend/Numbers.h"
#include "frontend/Tensors.h"
#include "frontend/Tiles.h"
#include "frontend/Tracer.h"

namespace attile::frontend {
using ast::Expression;
using ast::Statement;

Number Evaluator::exited(StringRef exit) const {
  auto found = frame->variables.find(exit);
  if (found == frame->variables.end())
    return false;
  return e.resolve(*found->second.as<Number>());
}

void Evaluator::run(ArrayRef<Statement> block) {
  for (; !block.empty(); block = block.drop_front()) {
    Visit visit(*this, block.front().position);
    for (StringRef exit : Exits) {
      Number taken = exited(exit);
      if (!taken.isLiteral())
        return branch(
            taken, [&] { setExited(exit, true); },
            [&] {
              setExited(exit, false);
              run(block);
            });
      if (taken.integer)
        return;
    }
    if (tracer)
      tracer->beforeStatement(block.front());
    execute(block.front());
  }
}

void Evaluator::unpack(const Expression &target, const Object &value) {
  std::vector<Object> items = unroll(value);
  ArrayRef<Expression> targets = target.operands;
  bool starred =
      std::ranges::count(targets, Expression::Kind::Starred, &Expression::kind);
  if (starred ? items.size() + 1 < targets.size()
              : items.size() != targets.size()) {
    bool known = llvm::all_of(items, [](const Object &item) {
      return item.is<Number>() && !item.as<Number>()->onDevice();
    });
    e.fail(Error::Kind::Value, "expected {} to unpack, but there {} {}{}",
           counted(targets.size() - starred, "value", "values"),
           items.size() == 1 ? "is" : "are", items.size(),
           known ? ": " + show(Tuple{items}).render() : "");
  }
  auto next = items.begin();
  for (const Expression &each : targets) {
    if (each.kind != Expression::Kind::Starred) {
      assign(each, *next++);
      continue;
    }
    auto first =
        std::exchange(next, next + (items.size() + 1 - targets.size()));
    assign(each.operands[0], Tuple{{first, next}});
  }
}

void Evaluator::store(const Object &object, const Object &index,
                      const Object &value) {
  if (object.is<Number>())
    e.fail(Error::Kind::Type,
           "a tile is a value, and cannot be stored to; make "
           "a new one with where() or concat()");
  TensorRef tensor = asTensor(e, object, "what is stored to");
  write(e, *tensor, index, asNumber(e, value, "what is stored"), /*add=*/false);
}

void Evaluator::assign(const Expression &target, const Object &value) {
  Visit visit(*this, target.position);
  if (target.kind == Expression::Kind::Name) {
    e.name(value, target.text);
    frame->variables[target.text] =
        tracer ? tracer->note(target.text, value) : value;
  } else if (target.kind == Expression::Kind::Tuple) {
    unpack(target, value);
  } else if (target.kind == Expression::Kind::Attribute) {
    setMember(evaluate(target.operands[0]), target.text, value);
  } else {
    Object object = evaluate(target.operands[0]);
    store(object, evaluate(target.operands[1]), value);
  }
}

void Evaluator::executeUpdate(const Statement &node) {
  const Expression &target = node.expressions[0], &change = node.expressions[1];
  if (target.kind != Expression::Kind::Subscript) {
    Object before = evaluate(target);
    return assign(target, binary(node.text, before, evaluate(change)));
  }
  Object object = evaluate(target.operands[0]);
  Object index = evaluate(target.operands[1]);
  Object before = subscript(object, index);
  store(object, index, binary(node.text, before, evaluate(change)));
}

static bool endsWithExit(ArrayRef<Statement> block) {
  using enum Statement::Kind;
  return !block.empty() &&
         llvm::is_contained({Continue, Break, Return}, block.back().kind);
}

void Evaluator::executeIf(const Statement &node) {
  Number test = settle(condition(evaluate(node.expressions[0])));
  if (tracer)
    tracer->note("the condition", test);
  ArrayRef<Statement> first = node.body, second = node.otherwise, after;
  if (test.isLiteral())
    return run(test.integer ? first : second);
  // Opposite an exit, an arm is just the start of what follows. Running it
  // there saves passing its variables through the branch.
  if (endsWithExit(first) != endsWithExit(second))
    std::swap(after, endsWithExit(first) ? second : first);
  branch(test, [&] { run(first); }, [&] { run(second); });
  run(after);
}

bool Evaluator::nextIteration() {
  setExited(Continued, false);
  return !exited(Broke).bounds.is(1) && !exited(Returned).bounds.is(1);
}

void Evaluator::executeFor(const Statement &node) {
  Object iterable = evaluate(node.expressions[1]);
  if (const auto *grid = iterable.as<Grid>())
    return launch(node, *grid);
  if (tracer && iterable.is<Steps>())
    tracer->note("the loop's bounds", iterable);
  if (iterable.is<Steps>() && e.inGrid())
    return forLoop(node, *iterable.as<Steps>());
  for (const Object &item : unroll(iterable)) {
    auto begin = [&] { assign(node.expressions[0], item); };
    if (Number broke = exited(Broke); broke.isLiteral())
      begin();
    else
      branch(broke, [] {}, begin);
    run(node.body);
    if (!nextIteration())
      break;
  }
  setExited(Broke, false);
}

void Evaluator::executeWhile(const Statement &node) {
  if (e.inGrid())
    return whileLoop(node);
  while (e.decide(condition(evaluate(node.expressions[0])))) {
    run(node.body);
    if (!nextIteration())
      break;
  }
  setExited(Broke, false);
}

void Evaluator::executeAssert(const Statement &node) {
  Object tested = evaluate(node.expressions[0]);
  if (const auto *tile = tested.as<Number>(); tile && tile->isTile())
    tested = reduce(e, truth(e, *tile), tile::Reduction::Min, std::nullopt);
  Number test = condition(tested);
  if (test.bounds.is(1))
    return;
  Object given = evaluate(node.expressions[1]);
  Text message = given.is<None>() ? Text{"this assertion failed"} : show(given);
  bool certain = test.isLiteral() && !conditional && message.holes.empty();
  if (!e.inGrid() || certain)
    e.require(test, message);
  else
    e.assertion(test, message);
}

void Evaluator::execute(const Statement &node) {
  switch (node.kind) {
    using enum Statement::Kind;
  case Evaluate:
    evaluate(node.expressions[0]);
    return;
  case Assign: {
    Object value = evaluate(node.expressions.back());
    for (const Expression &target : ArrayRef(node.expressions).drop_back())
      assign(target, value);
    return;
  }
  case Update:
    return executeUpdate(node);
  case If:
    return executeIf(node);
  case For:
    return executeFor(node);
  case While:
    return executeWhile(node);
  case Return:
    frame->variables[Answer] = evaluate(node.expressions[0]);
    if (calls == 1)
      lastReturn = &node;
    return setExited(Returned, true);
  case Assert:
    return executeAssert(node);
  case Raise:
    if (e.inGrid())
      e.fail(Error::Kind::Source, "only the host part raises; use assert here");
    e.fail(node.text == "TypeError" ? Error::Kind::Type : Error::Kind::Value,
           show(evaluate(node.expressions[0])).render());
  case Continue:
    return setExited(Continued, true);
  case Break:
    return setExited(Broke, true);
  case Pass:
    return;
  case Define:
    frame->variables[node.function->name] = define(*node.function);
    return;
  case Import:
    return import(node);
  }
}

} // namespace attile::frontend
