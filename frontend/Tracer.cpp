#include "frontend/Tracer.h"

#include "dialect/Host.h"
#include "dialect/Locations.h"
#include "dialect/Probes.h"
#include "frontend/Modules.h"
#include "frontend/Numbers.h"
#include "frontend/Tensors.h"

#include "mlir/IR/Dominance.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace attile::frontend {
using ast::Expression;
using tile::ProbeAttribute;

static void emitProbe(OpBuilder &builder, mlir::Location location,
                      Tracing &tracing, Probe probe, StringRef format,
                      ValueRange operands) {
  tile::PrintOp::create(builder, location, format, operands)
      ->setAttr(ProbeAttribute,
                builder.getI32IntegerAttr(tracing.probes.size()));
  tracing.probes.push_back(std::move(probe));
}

//===----------------------------------------------------------------------===//
// Statements and values
//===----------------------------------------------------------------------===//

bool Tracer::isActive() const {
  return e.inGrid() && !asking && !tracing.printing &&
         evaluator.frame->function && evaluator.frame->module != &prelude();
}

std::vector<Frame *> Tracer::stack() const {
  std::vector<Frame *> frames;
  // A comprehension has a frame, but is no call.
  for (Frame *frame = evaluator.frame; frame;
       frame = frame->function ? frame->caller : frame->parent)
    if (frame->function && frame->module != &prelude())
      frames.push_back(frame);
  return frames;
}

void Tracer::emit(Probe probe, const Text &text) {
  probe.statement = statements - 1;
  SmallVector<Value> operands;
  if (probe.kind <= Probe::Kind::Value) {
    probe.where = tile::placesOf<Location>(e.location());
    for (const Frame *frame : stack())
      probe.functions.push_back(frame->function->name);
    for (const auto &[index, start] : indices) {
      probe.indices.push_back(index);
      operands.push_back(e.toDevice(start).ir);
    }
  }
  for (const auto &[offset, value] : text.holes)
    operands.push_back(e.toDevice(value).ir);
  emitProbe(e.builder, e.location(), tracing, std::move(probe), text.format(),
            operands);
}

void Tracer::addIndices(const Expression *target, const std::string &name,
                        const Object &item) {
  if (const auto *tuple = item.as<Tuple>()) {
    bool unpacked = target && target->kind == Expression::Kind::Tuple &&
                    target->operands.size() == tuple->items.size();
    for (auto [i, part] : llvm::enumerate(tuple->items))
      addIndices(unpacked ? &target->operands[i] : nullptr,
                 unpacked ? target->operands[i].text
                          : name + "[" + std::to_string(i) + "]",
                 part);
  } else if (const auto *range = item.as<Range>()) {
    indices.push_back({{name, range->size}, range->start});
  } else if (const auto *number = item.as<Number>()) {
    indices.push_back({{name}, *number});
  }
}

Tracer::Iteration::Iteration(Tracer *tracer, const Expression &target,
                             const Object &item)
    : tracer(tracer) {
  if (!tracer)
    return;
  outer = tracer->indices.size();
  tracer->addIndices(&target, target.text, item);
}

Tracer::Iteration::~Iteration() {
  if (tracer)
    tracer->indices.resize(outer);
}

void Tracer::beforeStatement(const ast::Statement &node) {
  using enum ast::Statement::Kind;
  bool isComment = node.kind == Evaluate &&
                   node.expressions[0].kind == Expression::Kind::String;
  if (!isActive() || isComment || node.kind == Import)
    return;
  int statement = statements++;
  emit({Probe::Kind::Statement});
  for (auto [number, question] : llvm::enumerate(tracing.questions))
    if (llvm::is_contained(question.statements, statement))
      ask(number, question);
}

Object Tracer::note(StringRef name, const Object &given) {
  if (!isActive())
    return given;
  Object value = given;
  if (tracing.fault && tracing.fault->line == e.site.position.line &&
      StringRef(e.site.source->file).ends_with(tracing.fault->file))
    value = mapNumbers(given, [&](const Number &number) {
      return isFloat(number.type) ? apply(e, "*", number, 1.25) : number;
    });
  if (!tracing.values || name == "_")
    return value;
  Text numbers;
  mapNumbers(value, [&](const Number &number) {
    numbers.holes.emplace_back(0, number);
    return number;
  });
  if (!numbers.holes.empty())
    emit({.kind = Probe::Kind::Value, .name = name.str()}, numbers);
  return value;
}

//===----------------------------------------------------------------------===//
// Questions
//===----------------------------------------------------------------------===//

std::vector<std::pair<std::string, Object>>
Tracer::membersOf(const Object &object) {
  std::vector<std::pair<std::string, Object>> members;
  if (object.is<Softmax>()) {
    for (std::string name : {"shift", "sum"})
      members.emplace_back("." + name, evaluator.member(object, name));
  } else if (const auto *tuple = object.as<Tuple>()) {
    for (auto [i, item] : llvm::enumerate(tuple->items))
      members.emplace_back(tuple->fields.empty() ? "[" + std::to_string(i) + "]"
                                                 : "." + tuple->fields[i].str(),
                           item);
  }
  return members;
}

/// As `print` would show it, but with the names of fields. If `brief`, a tile
/// shows only its type.
Text Tracer::present(const Object &object, bool brief) {
  auto typed = [&](Element type, const Tuple &shape) {
    return Text{nameOf(type).str()} += present(shape, false);
  };
  if (const auto *number = object.as<Number>()) {
    if (number->isTile() && brief)
      return {nameOf(number->type).str() + describe(number->shape())};
    return number->onDevice() ? show(object) : Text{show(object).render()};
  }
  if (const auto *range = object.as<Range>())
    return Text{"span"} += present(
               Tuple{{range->start, Number(range->size), range->stop}}, false);
  if (const auto *tensor = object.as<TensorRef>())
    return Text{"tensor "} += typed((*tensor)->type, shapeOf(**tensor));
  if (const auto *text = object.as<Text>())
    return (Text{"'"} += *text) += "'";
  auto members = membersOf(object);
  if (members.empty())
    return show(object);
  Text text{object.is<Softmax>() ? "Softmax(" : "("};
  for (const auto &[name, member] : members) {
    text += &member == &members[0].second ? "" : ", ";
    text += name[0] == '.' ? name.substr(1) + "=" : "";
    text += present(member, true);
  }
  return text += members.size() == 1 && members[0].first[0] == '[' ? ",)" : ")";
}

void Tracer::answer(int number, const Tracing::Question &question) {
  Frame *scope = stack().at(question.frame);
  std::vector<std::pair<std::string, Object>> answers;
  if (question.expression.empty()) {
    for (const auto &[name, value] : scope->variables)
      if (!name.starts_with("<") && !value.is<Unavailable>() &&
          !value.is<CallableRef>())
        answers.emplace_back(name, value);
  } else {
    Result<Function> function = parseFunction(
        {"<expression>", "lambda: (" + question.expression + "\n)"});
    if (!function)
      e.fail(Error::Kind::Source, function.error().message);
    parsed.push_back(*function);
    llvm::SaveAndRestore site(e.site,
                              {&function->module->source, {}, e.location()});
    llvm::SaveAndRestore inside(
        evaluator.frame,
        &evaluator.frames.emplace_back(Frame{scope->module, scope}));
    Object value =
        evaluator.evaluate(function->definition->body[0].expressions[0]);
    if (question.form == Tracing::Question::Form::Members)
      answers = membersOf(value);
    else if (question.form == Tracing::Question::Form::Condition)
      answers.emplace_back("", e.toDevice(evaluator.condition(value)));
    else
      answers.emplace_back("", value);
  }
  for (const auto &[name, value] : answers)
    emit({.kind = Probe::Kind::Answer,
          .name = name,
          .question = number,
          .isNumber = value.is<Number>() && value.as<Number>()->onDevice(),
          .hasMembers = !membersOf(value).empty()},
         present(value, false));
}

/// The question goes in a branch that is always taken but that no pass can
/// fold. So nothing after it uses its values, and it can be skipped.
void Tracer::ask(int number, const Tracing::Question &question) {
  llvm::SaveAndRestore quiet(asking, true);
  llvm::SaveAndRestore uncertain(evaluator.conditional, true);
  llvm::SaveAndRestore cells(evaluator.cells);
  OpBuilder::InsertionGuard guard(e.builder);
  Value index = e.toDevice(indices.front().second).ir;
  auto branch = e.create<scf::IfOp>(
      e.create<arith::CmpIOp>(arith::CmpIPredicate::ne, index,
                              e.constant(Indices.low - 1, index.getType())),
      /*withElseRegion=*/true);
  e.builder.setInsertionPointToStart(branch.thenBlock());
  emit({Probe::Kind::Question});
  try {
    OpBuilder::InsertionGuard inner(e.builder);
    answer(number, question);
  } catch (const Error &error) {
    emit({.kind = Probe::Kind::Answer,
          .question = number,
          .error = error.message});
  }
  emit({Probe::Kind::Done});
}

//===----------------------------------------------------------------------===//
// What needs the whole IR
//===----------------------------------------------------------------------===//

/// Whether `value` depends only on the launch's and the grid's arguments.
static bool isFixed(Value value) {
  SetVector<Value> reached;
  reached.insert(value);
  for (size_t next = 0; next < reached.size(); ++next) {
    Value at = reached[next];
    Operation *op = at.getDefiningOp();
    if (!op) {
      if (!isa<tile::LaunchOp, tile::GridOp>(
              at.getParentBlock()->getParentOp()))
        return false;
      continue;
    }
    WalkResult result = op->walk([&](Operation *inner) {
      if (!isa<tile::PrintOp>(inner))
        reached.insert_range(inner->getOperands());
      return isa<tile::LoadOp, tile::GatherOp, LoopLikeOpInterface>(inner)
                 ? WalkResult::interrupt()
                 : WalkResult::advance();
    });
    if (result.wasInterrupted())
      return false;
  }
  return true;
}

/// The mask of the positions that `value` has, if `user` can see one: it is
/// linked to `value` by operations that keep each element in its place.
static Value maskOf(Value value, Operation *user) {
  if (auto part = value.getDefiningOp<tile::ExtractOp>();
      part && isa<RankedTensorType>(value.getType())) {
    Value whole = maskOf(part.getSource(), user);
    OpBuilder builder(user);
    return whole
               ? tile::ExtractOp::create(builder, user->getLoc(),
                                         cast<RankedTensorType>(value.getType())
                                             .clone(builder.getI1Type()),
                                         whole, part.getOffsets(),
                                         part.getSteps())
               : Value();
  }
  SetVector<Value> linked;
  auto link = [&](ValueRange values) {
    for (Value other : values)
      if (tile::shapeOf(other.getType()) == tile::shapeOf(value.getType()) &&
          !matchPattern(other, m_Constant()) &&
          !other.getDefiningOp<tile::SplatOp>())
        linked.insert(other);
  };
  link(value);
  for (size_t next = 0; next < linked.size(); ++next) {
    Value at = linked[next];
    SmallVector<Operation *> ops(at.getUsers());
    if (at.getDefiningOp())
      ops.push_back(at.getDefiningOp());
    for (Operation *op : ops) {
      Value mask;
      if (auto step = dyn_cast<tile::SoftmaxStepOp>(op)) {
        if (at != step.getScores() && at != step.getWeights())
          continue;
        link({step.getScores(), step.getWeights()});
        mask = step.getKeep();
      } else if (op->hasTrait<OpTrait::Elementwise>()) {
        link(op->getOperands());
        link(op->getResults());
        if (auto select = dyn_cast<arith::SelectOp>(op);
            select && llvm::any_of(select.getCondition().getUsers(),
                                   llvm::IsaPred<tile::HiddenOp>))
          mask = select.getCondition();
      }
      if (mask && DominanceInfo().dominates(mask, user))
        return mask;
    }
  }
  return {};
}

/// Outermost first.
static SmallVector<Value> countersAround(Operation *op) {
  SmallVector<Value> counters;
  while ((op = op->getParentOfType<scf::ForOp>()))
    counters.insert(counters.begin(), cast<scf::ForOp>(op).getInductionVar());
  return counters;
}

/// Has the grid point `point` store `value`, at `probe`, to a new workspace.
static void storeToLog(Operation *probe, Value value, const std::string &name,
                       ArrayRef<int64_t> trips, ArrayRef<int64_t> point) {
  auto launch = probe->getParentOfType<tile::LaunchOp>();
  host::LaunchOp call;
  launch->getParentOp()->walk([&](host::LaunchOp each) {
    if (each.getCallee() == launch.getSymName())
      call = each;
  });
  ImplicitLocOpBuilder b(probe->getLoc(), call);
  auto integer = [&](int64_t number, unsigned bits = 32) -> Value {
    return arith::ConstantIntOp::create(b, number, bits);
  };
  ArrayRef<int64_t> shape = tile::shapeOf(value.getType());
  SmallVector<Value> extents{integer(llvm::product_of(trips), 64)};
  for (int64_t size : shape)
    extents.push_back(integer(size, 64));
  auto type = tile::ViewType::get(b.getContext(), extents.size(),
                                  getElementTypeOrSelf(value));
  call.getInputsMutable().append(
      host::AllocOp::create(b, type, name, extents, integer(0, 64))
          .getResult());

  b.setInsertionPoint(probe);
  Value wanted = integer(-1, 1), slot = integer(0);
  auto require = [&](arith::CmpIPredicate is, Value index, int64_t bound) {
    wanted = arith::AndIOp::create(
        b, wanted, arith::CmpIOp::create(b, is, index, integer(bound)));
  };
  for (auto [index, chosen] : llvm::zip(
           probe->getParentOfType<tile::GridOp>().getBody()->getArguments(),
           point))
    require(arith::CmpIPredicate::eq, index, chosen);
  for (auto [counter, trip] : llvm::zip(countersAround(probe), trips)) {
    require(arith::CmpIPredicate::slt, counter, trip);
    slot = arith::AddIOp::create(
        b, arith::MulIOp::create(b, slot, integer(trip)), counter);
  }
  b.setInsertionPointToStart(scf::IfOp::create(b, wanted).thenBlock());
  SmallVector<Value> starts{slot}, stops;
  SmallVector<int32_t> axes;
  for (int64_t size : shape) {
    axes.push_back(starts.size());
    starts.push_back(integer(0));
    stops.push_back(integer(size));
  }
  tile::StoreOp::create(b, value, launch.addArgument(type, name), starts, stops,
                        axes, /*add=*/false);
}

void Tracer::finish(ModuleOp module) {
  SmallVector<Operation *> ops;
  module.walk([&](Operation *op) {
    if (isa<tile::BreakpointOp, tile::HiddenOp>(op) ||
        op->hasAttr(ProbeAttribute))
      ops.push_back(op);
  });
  int latest = -1;
  for (Operation *op : ops) {
    auto print = dyn_cast<tile::PrintOp>(op);
    if (!print) {
      OpBuilder builder(op->getBlock(), std::next(op->getIterator()));
      if (isa<tile::BreakpointOp>(op) && latest >= 0)
        tracing.probes[latest].breaks = true;
      else if (isa<tile::HiddenOp>(op) && tracing.values && !tracing.logs)
        emitProbe(builder, op->getLoc(), tracing, {Probe::Kind::Mask}, "",
                  {op->getResult(0), op->getOperand(0)});
      continue;
    }
    int number = op->getAttrOfType<IntegerAttr>(ProbeAttribute).getInt();
    Probe &probe = tracing.probes[number];
    SmallVector<Value> values(
        print.getValues().drop_front(probe.indices.size()));
    if (probe.kind == Probe::Kind::Statement) {
      latest = number;
    } else if (probe.kind == Probe::Kind::Value) {
      SmallVector<Value> counters = countersAround(op);
      probe.counters =
          op->getParentOfType<scf::WhileOp>() ? -1 : counters.size();
      if (probe.counters > 0)
        print.getValuesMutable().append(counters);
    } else if (probe.isNumber) {
      probe.isFixed = isFixed(values[0]);
      if (Value mask = maskOf(values[0], op)) {
        probe.hasMask = true;
        print.getValuesMutable().append(mask);
      }
    }
    if (!tracing.logs)
      continue;
    if (auto log =
            std::ranges::find(*tracing.logs, number, &Tracing::Log::probe);
        log != tracing.logs->end())
      for (auto [index, value] : llvm::enumerate(values))
        storeToLog(op, value, llvm::formatv("log {} {}", number, index),
                   log->trips, tracing.loggedPoint);
    op->erase();
  }
}

} // namespace attile::frontend
