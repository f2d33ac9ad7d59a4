// Branches and loops that a running grid decides.

#include "frontend/Evaluator.h"
#include "frontend/Numbers.h"
#include "frontend/Ranges.h"
#include "frontend/Tracer.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace attile::frontend {
using ast::Expression;
using ast::Statement;

namespace {
/// What two paths that meet must agree on about a number.
struct Form {
  Element type;
  bool weak;
  Shape shape;
  bool hasValidity;
  bool operator==(const Form &) const = default;
};
} // namespace

static Form formOf(const Number &number) {
  return {number.type, number.weak, Shape(number.shape()),
          static_cast<bool>(number.valid)};
}

/// The form that holds both numbers. Only a weak one changes its own.
static std::optional<Form> join(Emitter &e, const Number &a, const Number &b) {
  Promoted common = promote(e, {e.toDevice(false), a, b});
  for (const Number *side : {&a, &b})
    if (side->isTile() && side->type != common.type)
      return std::nullopt;
  if (!a.weak && !b.weak && a.shape() != b.shape())
    return std::nullopt;
  return Form{common.type, common.weak,
              Shape(a.isTile() ? a.shape() : b.shape()),
              (a.valid || b.valid) && isInteger(common.type)};
}

static Number conform(Emitter &e, const Number &number, const Form &form) {
  Number result = broadcast(e, convert(e, number, form.type), form.shape);
  result.weak = form.weak;
  if (form.hasValidity && !result.valid)
    result.valid = e.constant(true, e.type(Element::Bool, form.shape));
  return result;
}

/// Appends the values that carry the numbers in `object`.
static void flatten(const Object &object, SmallVectorImpl<Value> &values) {
  mapNumbers(object, [&](const Number &number) {
    values.push_back(number.ir);
    if (number.valid)
      values.push_back(number.valid);
    return number;
  });
}

void Evaluator::restore(const State &state) {
  frame->variables = state.variables;
  std::fill(llvm::copy(state.cells, cells.begin()), cells.end(), None());
}

void Evaluator::leave(const State &before, const std::string &reason) {
  Variables inside = std::move(frame->variables);
  restore(before);
  for (const auto &[name, value] : inside) {
    auto found = before.variables.find(name);
    if (!name.starts_with("<") &&
        (found == before.variables.end() || !identical(found->second, value)))
      frame->variables[name] =
          value.is<Unavailable>() ? value : Unavailable{reason};
  }
}

Number Evaluator::settle(const Number &test) {
  return e.inGrid() ? e.resolve(test) : e.pin(test);
}

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

namespace {
/// An `scf.if` while it is built. Its results are not known until both arms
/// have run, so the arguments of `results` stand in for them.
class Branch {
public:
  Branch(Emitter &e, Number test) : e(e), test(std::move(test)) {}

  void runArm(int index, llvm::function_ref<void()> body) {
    OpBuilder::InsertionGuard guard(e.builder);
    e.builder.createBlock(&arms[index]);
    body();
    trivial &= arms[index].front().empty();
  }
  Object merge(const Object &a, const Object &b);
  /// Something of the form of `object`, for an arm that will never use it.
  std::optional<Object> standIn(const Object &object);
  void finish();
  /// Replaces the stand-ins for results, after `finish`.
  Object resolve(const Object &object) const;

private:
  std::optional<Number> mergeNumbers(const Number &a, const Number &b);

  Emitter &e;
  Number test;
  Block results;
  std::array<Region, 2> arms;
  std::array<SmallVector<Value>, 2> yields;
  /// Whether neither arm computes anything, so that selects will do.
  bool trivial = true;
  IRMapping mapping;
};
} // namespace

std::optional<Number> Branch::mergeNumbers(const Number &a, const Number &b) {
  if (identical(a, b))
    return a;
  bool known = !a.onDevice() && !b.onDevice();
  if (known && (!test.onDevice() || a.type == Element::Bool))
    return where(e, test, a, b);
  std::optional<Form> form = join(e, a, b);
  if (!form || trivial)
    return form ? std::optional(where(e, test, a, b)) : std::nullopt;

  std::array<Number, 2> sides{a, b};
  for (auto [side, arm, values] : llvm::zip(sides, arms, yields)) {
    OpBuilder::InsertionGuard guard(e.builder);
    e.builder.setInsertionPointToEnd(&arm.front());
    flatten(side = conform(e, side, *form), values);
  }
  Number result(results.addArgument(sides[0].ir.getType(), e.location()));
  result.weak = form->weak;
  result.bounds = sides[0].bounds.hull(sides[1].bounds);
  if (form->hasValidity)
    result.valid = results.addArgument(sides[0].valid.getType(), e.location());
  return result;
}

Object Branch::merge(const Object &a, const Object &b) {
  if (a.is<Unavailable>() || b.is<Unavailable>())
    return a.is<Unavailable>() ? a : b;
  if (auto merged = zipNumbers(a, b, [&](const Number &x, const Number &y) {
        return mergeNumbers(x, y);
      }))
    return *merged;
  std::string first = describe(a), second = describe(b);
  return Unavailable{llvm::formatv("is {} on one side of the branch on line {} "
                                   "and {} on the other, which is "
                                   "chosen at run time",
                                   first, e.site.position.line,
                                   first == second ? "another" : second)};
}

std::optional<Object> Branch::standIn(const Object &object) {
  if (const auto *tuple = object.as<Tuple>()) {
    if (!llvm::all_of(tuple->items, [&](const Object &item) {
          return standIn(item).has_value();
        }))
      return std::nullopt;
  } else if (!object.is<Number>() && !object.is<Range>() &&
             !object.is<None>()) {
    return std::nullopt;
  }
  return mapNumbers(object, [&](const Number &number) {
    if (!number.onDevice())
      return number;
    Number zero(e.constant(0, number.ir.getType()));
    zero.weak = number.weak;
    zero.bounds = {0, 0};
    return zero;
  });
}

void Branch::finish() {
  if (trivial)
    return;
  auto op = e.create<scf::IfOp>(results.getArgumentTypes(), e.toDevice(test).ir,
                                /*addThenBlock=*/false, /*addElseBlock=*/false);
  for (auto [region, arm, values] : llvm::zip(op->getRegions(), arms, yields)) {
    region.takeBody(arm);
    auto end = OpBuilder::atBlockEnd(&region.front());
    scf::YieldOp::create(end, op.getLoc(), values);
  }
  mapping.map(results.getArguments(), op.getResults());
}

Object Branch::resolve(const Object &object) const {
  return mapNumbers(object, [&](Number number) {
    number.ir = mapping.lookupOrDefault(number.ir);
    number.valid = mapping.lookupOrDefault(number.valid);
    return number;
  });
}

void Evaluator::branch(const Number &test, Action first, Action second) {
  llvm::SaveAndRestore inside(conditional, true);
  State before = state();
  Branch op(e, test);
  std::array<State, 2> after;
  std::array<bool, 2> gone{};
  for (int side : {0, 1}) {
    op.runArm(side, side ? second : first);
    gone[side] = llvm::any_of(
        Exits, [&](StringRef exit) { return exited(exit).bounds.is(1); });
    after[side] = state();
    restore(before);
  }

  // Give each side the variables that only the other has set.
  for (int side : {0, 1})
    for (const auto &[name, value] : after[1 - side].variables) {
      if (after[side].variables.contains(name))
        continue;
      std::optional<Object> filler;
      if (llvm::is_contained(Exits, name))
        filler = Number(false);
      else if (gone[side] || name == Answer)
        filler = op.standIn(value);
      after[side].variables[name] = filler.value_or(
          Unavailable{llvm::formatv("is set on only one side of the branch on "
                                    "line {}, which is chosen at "
                                    "run time",
                                    e.site.position.line)});
    }
  for (const auto &[name, value] : after[0].variables)
    frame->variables[name] = op.merge(value, after[1].variables[name]);
  for (size_t cell : llvm::seq(before.cells.size()))
    cells[cell] = op.merge(after[0].cells[cell], after[1].cells[cell]);
  op.finish();
  for (auto &[name, value] : frame->variables)
    value = op.resolve(value);
  for (Object &cell : cells)
    cell = op.resolve(cell);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

/// What a loop carries. It starts from every variable that the body assigns and
/// every Softmax, and the body is traced again until that is right: one that
/// does not change is dropped, a weak one takes the form that the body gives
/// it, and one whose form changes otherwise becomes unavailable.
class Evaluator::Loop {
public:
  Loop(Evaluator &evaluator, const Statement &node);

  SmallVector<Value> initial() const;
  /// Starts a block of `region`, whose arguments are `leading` and then the
  /// carried values.
  Block *enter(Region &region, TypeRange leading = {});
  /// The values to carry on with, or nothing if the body must be traced again.
  std::optional<SmallVector<Value>> next(bool isBody);
  void finish(ValueRange results);

private:
  struct Slot {
    /// A variable, or if that is empty, a cell.
    StringRef name;
    size_t cell = 0;
    Object initial, entering;
  };
  Object &current(const Slot &slot) {
    return slot.name.empty() ? evaluator.cells[slot.cell]
                             : evaluator.frame->variables[slot.name];
  }
  void bind(ValueRange values);
  /// Whether `slot` can carry its value as it is. Adjusts it if not.
  bool settles(Slot &slot);

  Evaluator &evaluator;
  Emitter &e;
  unsigned line;
  State before;
  OpBuilder::InsertPoint outside;
  std::vector<Slot> slots;
};

using Names = llvm::SetVector<StringRef>;

static void collectTargets(const Expression &target, Names &names) {
  if (target.kind == Expression::Kind::Name)
    names.insert(target.text);
  else if (target.kind == Expression::Kind::Tuple ||
           target.kind == Expression::Kind::Starred)
    for (const Expression &item : target.operands)
      collectTargets(item, names);
}

/// `broke` stands for a `break`, and is empty within an inner loop.
static void collectAssigned(ArrayRef<Statement> block, StringRef broke,
                            Names &names) {
  using enum Statement::Kind;
  for (const Statement &node : block) {
    if (node.kind == Assign || node.kind == Update || node.kind == For)
      for (const Expression &target : ArrayRef(node.expressions).drop_back())
        collectTargets(target, names);
    else if (node.kind == Define)
      names.insert(node.function->name);
    else if (node.kind == Break && !broke.empty())
      names.insert(broke);
    collectAssigned(node.body, node.kind == If ? broke : "", names);
    collectAssigned(node.otherwise, broke, names);
  }
}

Evaluator::Loop::Loop(Evaluator &evaluator, const Statement &node)
    : evaluator(evaluator), e(evaluator.e), line(e.site.position.line),
      outside(e.builder.saveInsertionPoint()) {
  evaluator.setExited(Broke, false);
  before = evaluator.state();
  Names names, targets;
  collectAssigned(node.body, Broke, names);
  if (node.kind == Statement::Kind::For)
    collectTargets(node.expressions[0], targets);
  for (StringRef name : names)
    if (before.variables.contains(name) && !targets.contains(name))
      slots.push_back({name});
  for (auto [index, cell] : llvm::enumerate(before.cells))
    if (!cell.is<None>())
      slots.push_back({"", index});
  for (Slot &slot : slots)
    slot.initial = mapNumbers(current(slot), [&](const Number &given) {
      Number number = e.toDevice(given);
      Form form = formOf(number);
      if (form.weak && isInteger(form.type))
        form.type = Element::I64;
      return conform(e, given, form);
    });
}

SmallVector<Value> Evaluator::Loop::initial() const {
  SmallVector<Value> values;
  for (const Slot &slot : slots)
    flatten(slot.initial, values);
  return values;
}

void Evaluator::Loop::bind(ValueRange values) {
  auto next = values.begin();
  for (Slot &slot : slots)
    current(slot) = slot.entering =
        mapNumbers(slot.initial, [&](const Number &form) {
          Number number(*next++);
          number.weak = form.weak;
          if (form.valid)
            number.valid = *next++;
          return number;
        });
}

Block *Evaluator::Loop::enter(Region &region, TypeRange leading) {
  Block *block = e.builder.createBlock(&region);
  for (Type type : leading)
    block->addArgument(type, e.location());
  for (Value value : initial())
    block->addArgument(value.getType(), e.location());
  evaluator.restore(before);
  bind(block->getArguments().drop_front(leading.size()));
  for (const Slot &slot : slots)
    if (!slot.name.empty())
      e.name(slot.entering, slot.name);
  return block;
}

bool Evaluator::Loop::settles(Slot &slot) {
  if (slot.initial.is<Unavailable>())
    return true;
  OpBuilder::InsertionGuard guard(e.builder);
  e.builder.restoreInsertionPoint(outside);
  bool settled = true;
  const Object &leaving = current(slot);
  std::optional<Object> joined = zipNumbers(
      slot.initial, leaving,
      [&](Number first, const Number &last) -> std::optional<Number> {
        // Its form must hold whatever a later iteration brings.
        Number any = first;
        any.bounds = Interval::of(any.type);
        std::optional<Form> form = join(e, any, last);
        if (!form || *form == formOf(first))
          return form ? std::optional(first) : std::nullopt;
        settled = false;
        return conform(e, first, *form);
      });
  if (joined)
    slot.initial = *joined;
  else if (leaving.is<Unavailable>())
    slot.initial = leaving;
  else
    slot.initial = Unavailable{llvm::formatv(
        "is {} before the loop on line {}, but {} after its body",
        describe(slot.initial), line,
        describe(slot.initial) == describe(leaving) ? "another"
                                                    : describe(leaving))};
  return settled && joined;
}

std::optional<SmallVector<Value>> Evaluator::Loop::next(bool isBody) {
  if (!evaluator.exited(Returned).bounds.is(0))
    e.fail(Error::Kind::Source, "cannot return from inside this loop, which "
                                "runs in the grid; set a variable and break");
  if (isBody) {
    bool settled = !std::erase_if(slots, [&](const Slot &slot) {
      return !slot.initial.is<Unavailable>() &&
             identical(slot.entering, current(slot));
    });
    for (Slot &slot : slots)
      settled &= settles(slot);
    if (!settled) {
      e.builder.restoreInsertionPoint(outside);
      return std::nullopt;
    }
  }
  SmallVector<Value> values;
  for (const Slot &slot : slots)
    zipNumbers(slot.initial, current(slot),
               [&](const Number &form, const Number &value) {
                 flatten(conform(e, value, formOf(form)), values);
                 return form;
               });
  return values;
}

void Evaluator::Loop::finish(ValueRange results) {
  evaluator.leave(
      before, llvm::formatv("is set only inside the loop on line {}", line));
  bind(results);
  evaluator.setExited(Broke, false);
}

void Evaluator::forLoop(const Statement &node, const Steps &given) {
  llvm::SaveAndRestore inside(conditional, true);
  Steps steps = toDevice(e, given);
  Number count = saturate(e, countOf(e, steps), Element::I32);
  Type i32 = e.type(Element::I32);
  Loop loop(*this, node);
  for (auto outside = e.builder.saveInsertionPoint();;) {
    Region body;
    Value counter = loop.enter(body, i32)->getArgument(0);
    Object item = itemOf(e, steps, count, counter);
    Tracer::Iteration iteration(tracer, node.expressions[0], item);
    assign(node.expressions[0], item);
    run(node.body);
    std::optional<SmallVector<Value>> next = loop.next(/*isBody=*/true);
    if (!next)
      continue;
    e.create<scf::YieldOp>(*next);
    e.builder.restoreInsertionPoint(outside);
    auto op = e.create<scf::ForOp>(e.constant(0, i32), count.ir,
                                   e.constant(1, i32), loop.initial());
    op.getRegion().takeBody(body);
    return loop.finish(op.getResults());
  }
}

void Evaluator::whileLoop(const Statement &node) {
  llvm::SaveAndRestore inside(conditional, true);
  Loop loop(*this, node);
  for (auto outside = e.builder.saveInsertionPoint();;) {
    Region head, body;
    loop.enter(head);
    Object test = choose(
        exited(Broke), [] { return Object(Number(false)); },
        [&] { return Object(condition(evaluate(node.expressions[0]))); });
    e.create<scf::ConditionOp>(e.toDevice(*test.as<Number>()).ir,
                               *loop.next(/*isBody=*/false));
    loop.enter(body);
    setExited(Broke, false);
    run(node.body);
    std::optional<SmallVector<Value>> next = loop.next(/*isBody=*/true);
    if (!next)
      continue;
    e.create<scf::YieldOp>(*next);
    e.builder.restoreInsertionPoint(outside);
    SmallVector<Value> initial = loop.initial();
    auto op = e.create<scf::WhileOp>(ValueRange(initial).getTypes(), initial);
    op.getBefore().takeBody(head);
    op.getAfter().takeBody(body);
    return loop.finish(op.getResults());
  }
}

} // namespace attile::frontend
