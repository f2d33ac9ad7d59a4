// The debugger keeps no machine between commands, only a Place. Each command
// replays that grid point from its start, and undoes its stores afterwards.

#include "api/debug/Replay.h"
#include "interpreter/Printing.h"
#include "runtime/Format.h"
#include "runtime/Text.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

namespace attile {

using namespace debug;
using Reason = Debugger::Stop::Reason;
using Form = Tracing::Question::Form;

[[noreturn]] static void refuse(const std::string &message) {
  throw Error(ErrorKind::Value, message);
}

class Debugger::State {
public:
  /// A breakpoint or a watch.
  struct Trigger : Breakpoint {
    std::vector<int> statements;
    std::optional<Position> point;
    std::string condition;
    /// A condition that is everywhere holds only where it makes sense.
    bool isEverywhere = false;
    const std::byte *address = nullptr;
    DType dtype = DType::F32;
  };
  struct Hit {
    Stop stop;
    Place place;
    int trigger = 0;
    /// For a watch: how many stores the grid point has made by then.
    std::int64_t stores = 0;
  };
  /// The part of a grid point to look in, and what ends the search there.
  struct Search {
    std::int64_t after = -1, before = Never;
    /// Any statement that is at most this many calls deep.
    std::size_t depth = 0;
    bool reverse = false;
    /// The stores that have been reported already.
    std::int64_t stores = 0;
  };

  State(SavedCall call, std::function<void(std::string_view)> print)
      : replay(std::move(call)), print(std::move(print)) {}

  Stop move(Motion motion, bool reverse);
  Stop arrive(Hit hit);
  const Breakpoint &add(Trigger trigger);
  void findStatements(Trigger &trigger, std::string_view where, bool exactly);
  std::pair<const std::byte *, DType> addressOf(const std::string &element);
  std::vector<Answer> ask(const std::string &expression, Form form, int frame);
  void arm();

  Replay replay;
  std::function<void(std::string_view)> print;
  std::optional<Place> here;
  std::deque<Trigger> triggers;
  std::atomic<bool> interrupted = false;

private:
  std::optional<Hit> scan(Replay::Launch &launch, std::int64_t point,
                          const Search &search);
  std::optional<Hit> atStatement(Cursor &cursor, const Search &search);
  std::optional<Hit> atStore(Cursor &cursor);
  /// For each trigger that may stop in `launch`, at how many statements. The
  /// number 0 stands for any other reason to run its points.
  std::map<int, int> triggersIn(const Replay::Launch &launch) const;

  /// It has a question for each of `triggers`.
  std::unique_ptr<Replay::Build> armed;
  std::map<int, int> live;
  std::int64_t reportedStores = 0;
  int numbers = 0;
};

//===----------------------------------------------------------------------===//
// Moving
//===----------------------------------------------------------------------===//

static Debugger::Stop stopFor(int number) {
  return {Reason::Breakpoint, text::format("breakpoint {}", number)};
}

static bool isAtPoint(const Position &position, const Replay::Launch &launch,
                      std::int64_t point) {
  return position.launch == launch.index &&
         position.point == launch.indicesOf(point);
}

std::optional<Debugger::State::Hit>
Debugger::State::atStatement(Cursor &cursor, const Search &search) {
  for (const Trigger &trigger : triggers)
    if (trigger.point
            ? cursor.step == trigger.point->step &&
                  isAtPoint(*trigger.point, cursor.launch, cursor.point)
            : trigger.condition.empty() &&
                  std::ranges::binary_search(trigger.statements,
                                             cursor.probe->statement))
      return Hit{stopFor(trigger.number), cursor.place(), trigger.number};
  if (cursor.probe->breaks)
    return Hit{{Reason::Breakpoint, "breakpoint()"}, cursor.place()};
  if (cursor.probe->where.size() <= search.depth)
    return Hit{{}, cursor.place()};
  if (interrupted)
    return Hit{{Reason::Interrupt, "interrupted"}, cursor.place()};
  return std::nullopt;
}

std::optional<Debugger::State::Hit> Debugger::State::atStore(Cursor &cursor) {
  for (const Trigger &trigger : triggers) {
    if (!trigger.address ||
        !cursor.touches(trigger.address, Access::Store | Access::Add))
      continue;
    Place place = cursor.place();
    std::string old = interpreter::textOf(trigger.dtype, trigger.address);
    cursor.run();
    return Hit{
        {Reason::Watch,
         text::format("watch {}: {} goes from {} to {}", trigger.number,
                      trigger.text, old,
                      interpreter::textOf(trigger.dtype, trigger.address))},
        std::move(place),
        trigger.number};
  }
  return std::nullopt;
}

std::map<int, int>
Debugger::State::triggersIn(const Replay::Launch &launch) const {
  std::map<int, int> found;
  if (launch.program->prints)
    ++found[0];
  for (const interpreter::Instruction &instruction : launch.program->code) {
    const auto *op =
        std::get_if<interpreter::op::Print>(&instruction.operation);
    if (!op || op->probe < 0)
      continue;
    const Probe &probe = launch.build.tracing.probes[op->probe];
    if (probe.breaks)
      ++found[0];
    for (const Trigger &trigger : triggers)
      if (trigger.address ||
          (probe.kind == Probe::Kind::Statement &&
           std::ranges::binary_search(trigger.statements, probe.statement)))
        ++found[trigger.number];
  }
  return found;
}

std::optional<Debugger::State::Hit>
Debugger::State::scan(Replay::Launch &launch, std::int64_t point,
                      const Search &search) {
  // A point is left as soon as nothing can stop in it.
  std::map<int, int> possible = live;
  if (search.depth > 0 ||
      std::ranges::any_of(triggers, [&](const Trigger &trigger) {
        return trigger.point && isAtPoint(*trigger.point, launch, point);
      }))
    ++possible[0];
  if (possible.empty())
    return std::nullopt;

  Cursor cursor(launch, point);
  launch.options.print = [&](std::string_view line) {
    if (!search.reverse && cursor.step >= search.after)
      print(line);
  };
  std::optional<Hit> hit;
  std::optional<Place> asked;
  std::int64_t stores = 0;
  while (!possible.empty() && cursor.next() && cursor.step < search.before) {
    bool isInside = cursor.step > search.after;
    std::optional<Hit> now;
    if (cursor.isAt(Probe::Kind::Statement) && isInside) {
      now = atStatement(cursor, search);
    } else if (cursor.isAt(Probe::Kind::Question) && !isInside) {
      cursor.skipQuestion();
    } else if (cursor.isAt(Probe::Kind::Answer)) {
      const Trigger &trigger = triggers[cursor.probe->question];
      const std::string &error = cursor.probe->error;
      if (error.empty() ? cursor.operand(0)[0] != 0 : !trigger.isEverywhere) {
        now = {stopFor(trigger.number), cursor.placeOf({}), trigger.number};
        if (!error.empty())
          now->stop.message += ", whose condition fails here: " + error;
      } else if (cursor.probe->isFixed && live[trigger.number] == 1) {
        possible.erase(trigger.number);
      }
    } else if (cursor.access && cursor.access->mode != Access::Read &&
               ++stores > search.stores && cursor.step >= search.after) {
      now = atStore(cursor);
      if (now)
        now->stores = stores;
    }
    if (now)
      hit = std::move(now);
    if (hit && (!search.reverse || interrupted))
      return hit;
  }
  if (cursor.failed && search.before == Never)
    return Hit{
        {Reason::Failure, replay.render("error", cursor.machine.failure())},
        cursor.place()};
  if (!search.reverse && cursor.machine.isPaused())
    cursor.keep();
  return hit;
}

Debugger::Stop Debugger::State::arrive(Hit hit) {
  here = std::move(hit.place);
  reportedStores = hit.stores;
  for (Trigger &trigger : triggers)
    trigger.hits += trigger.number == hit.trigger;
  return hit.stop;
}

Debugger::Stop Debugger::State::move(Motion motion, bool reverse) {
  const Replay::Build &build = armed ? *armed : replay.base();
  // Once it has left a grid point, any statement ends a step.
  const Search fresh{.depth = motion == Motion::Continue ? 0 : SIZE_MAX,
                     .reverse = reverse};
  std::int64_t count = replay.launches(), way = reverse ? -1 : 1;
  std::int64_t index = here ? here->position.launch : reverse ? count - 1 : 0;
  for (bool isFirst = here.has_value(); index >= 0 && index < count;
       index += way) {
    Replay::Launch launch(replay, build, index);
    live = triggersIn(launch);
    std::int64_t point = isFirst   ? launch.pointAt(here->position.point)
                         : reverse ? launch.points - 1
                                   : 0;
    for (; point >= 0 && point < launch.points; point += way) {
      Search search = fresh;
      if (std::exchange(isFirst, false)) {
        (reverse ? search.before : search.after) = here->position.step;
        search.stores = reverse ? 0 : reportedStores;
        if (motion == Motion::Next || motion == Motion::Finish)
          search.depth = std::max<std::size_t>(here->where.size(), 1) -
                         (motion == Motion::Finish);
        // It must run even if nothing in it can stop a `finish`.
        if (motion != Motion::Continue)
          ++live[0];
      }
      if (std::optional<Hit> hit = scan(launch, point, search))
        return arrive(std::move(*hit));
    }
    if (reverse)
      continue;
    if (std::optional<std::int64_t> failing = replay.finish(index)) {
      ++live[0];
      if (std::optional<Hit> hit = scan(launch, *failing, {.after = Never}))
        return arrive(std::move(*hit));
    }
  }
  here.reset();
  if (!reverse)
    return {Reason::End, "the call has finished"};
  Stop stop = move(Motion::Step, false);
  return here ? Stop{Reason::Start, "this is the call's first statement"}
              : stop;
}

Debugger::Stop Debugger::move(Motion motion, bool reverse) {
  return state->move(motion, reverse);
}

Debugger::Stop Debugger::goTo(const Position &position) {
  Replay &replay = state->replay;
  if (position.launch >= replay.launches())
    refuse(
        text::format("there is no launch {}; the call has {}, counted from 0",
                     position.launch, replay.launches()));
  Replay::Launch launch(replay, replay.base(), position.launch);
  Cursor cursor(launch, launch.pointAt(position.point));
  while (cursor.next())
    if (cursor.step == position.step)
      return state->arrive({{}, cursor.place()});
  if (cursor.failed)
    return state->arrive(
        {{Reason::Failure, replay.render("error", cursor.machine.failure())},
         cursor.place()});
  refuse(text::format("that grid point runs only {} of the kernel's statements",
                      cursor.step + 1));
}

Debugger::Stop Debugger::why(const std::string &element) {
  Replay &replay = state->replay;
  auto [address, dtype] = state->addressOf(element);
  std::string name = replay.nameAt(address);
  auto [launch, points] = replay.findWriters(address);
  std::string message = text::format("{} = {} is written here", name,
                                     interpreter::textOf(dtype, address));
  std::optional<Place> place;
  if (!points.empty())
    place = replay.findAccess(launch, points.back(), address,
                              Access::Store | Access::Add);
  if (!place)
    refuse("nothing writes " + name);
  if (points.size() > 1)
    message += text::format(", by the last of {} grid points", points.size());
  goTo(place->position);
  return {Reason::Step, message};
}

//===----------------------------------------------------------------------===//
// Breakpoints
//===----------------------------------------------------------------------===//

static bool isSameFile(const std::string &file, std::string_view given) {
  std::error_code ignored;
  return ("/" + file).ends_with("/" + std::string(given)) || file == given ||
         std::filesystem::equivalent(file, given, ignored);
}

void Debugger::State::findStatements(Trigger &trigger, std::string_view where,
                                     bool exactly) {
  std::size_t colon = where.rfind(':');
  std::string_view last = where.substr(colon + 1);
  unsigned line = 0;
  bool isLine =
      !last.empty() &&
      std::from_chars(last.begin(), last.end(), line).ptr == last.end();
  std::string file(colon != std::string_view::npos ? where.substr(0, colon)
                   : !isLine                       ? ""
                   : here                          ? here->where[0].file
                                                   : replay.sources()[0]->file);
  std::vector<const Probe *> candidates;
  for (const Probe &probe : replay.base().tracing.probes)
    if (probe.kind == Probe::Kind::Statement &&
        (file.empty() || isSameFile(probe.where[0].file, file)) &&
        (where.empty() || (!isLine   ? probe.functions[0] == last
                           : exactly ? probe.where[0].line == line
                                     : probe.where[0].line >= line)))
      candidates.push_back(&probe);
  if (candidates.empty())
    return;
  trigger.isEverywhere = where.empty();
  if (!where.empty())
    trigger.line = convert(
        (*std::ranges::min_element(candidates, {}, [](const Probe *probe) {
          return probe->where[0].line;
        }))->where[0]);
  for (const Probe *probe : candidates)
    if (!trigger.line || (probe->where[0].line == trigger.line->line &&
                          probe->where[0].file == trigger.line->file))
      trigger.statements.push_back(probe->statement);
}

void Debugger::State::arm() {
  Tracing tracing;
  bool asks = false;
  for (const Trigger &trigger : triggers) {
    tracing.questions.push_back(
        {trigger.condition.empty() ? std::vector<int>() : trigger.statements,
         trigger.condition, Form::Condition});
    asks |= !trigger.condition.empty();
  }
  armed = asks ? replay.build(std::move(tracing)) : nullptr;
}

const Debugger::Breakpoint &Debugger::State::add(Trigger trigger) {
  trigger.number = numbers + 1;
  triggers.push_back(std::move(trigger));
  try {
    arm();
    std::string error;
    // It is refused only if it makes sense nowhere.
    for (const Probe &probe : (armed ? *armed : replay.base()).tracing.probes) {
      if (probe.kind != Probe::Kind::Answer ||
          probe.question + 1 != std::ssize(triggers))
        continue;
      error = probe.error;
      if (error.empty())
        break;
    }
    if (!error.empty())
      refuse(error);
  } catch (const Error &) {
    triggers.pop_back();
    arm();
    throw;
  }
  ++numbers;
  return triggers.back();
}

const Debugger::Breakpoint *Debugger::addBreakpoint(const std::string &text,
                                                    bool exactly) {
  State::Trigger trigger;
  std::string padded = " " + text + " ";
  std::size_t split = padded.find(" if ");
  std::string where = trimmed(std::string_view(padded).substr(0, split));
  if (split != std::string::npos)
    trigger.condition = trimmed(std::string_view(padded).substr(split + 4));
  if (trigger.condition.empty() &&
      (where.empty() || split != std::string::npos))
    refuse("expected a line, a function or `point I,J,...`, and then perhaps "
           "`if CONDITION`");

  if (where.starts_with("point ")) {
    if (!trigger.condition.empty())
      refuse("a breakpoint on a grid point takes no condition");
    Position &point = trigger.point.emplace(Position::parse(
        where.substr(6), place() ? place()->position.launch : 0));
    Replay &replay = state->replay;
    if (point.launch >= replay.launches())
      refuse(text::format("there is no launch {}", point.launch));
    Replay::Launch(replay, replay.base(), point.launch).pointAt(point.point);
    trigger.text = "point " + point.text();
    return &state->add(std::move(trigger));
  }
  state->findStatements(trigger, where, exactly);
  if (trigger.statements.empty() && exactly)
    return nullptr;
  if (trigger.statements.empty())
    refuse(text::format("this call's grids run no statement at or after '{}'",
                        where));
  trigger.text = trigger.line ? text::format("{}:{}", trigger.line->file,
                                             trigger.line->line)
                              : "any statement";
  if (!trigger.condition.empty())
    trigger.text += " if " + trigger.condition;
  return &state->add(std::move(trigger));
}

std::pair<const std::byte *, DType>
Debugger::State::addressOf(const std::string &text) {
  std::string element = trimmed(text);
  const Named *found = nullptr;
  std::vector<std::string_view> names;
  for (const Named &named : replay.tensors()) {
    names.push_back(named.name);
    if (element.starts_with(named.name + "[") && element.ends_with(']'))
      found = &named;
  }
  if (!found)
    refuse(
        text::format("expected an element, such as out[0, 130, 2, 5], of one "
                     "of {}",
                     text::join(names, ", ")));
  std::string index(element.substr(found->name.size() + 1));
  index.pop_back();
  if (index.find_first_not_of("0123456789, ") != std::string::npos)
    index = ask("(" + index + ",)", Form::Value, 0).at(0).text;
  const Tensor &tensor = found->tensor;
  auto wrong = [&] {
    refuse(text::format("[{}] is not an element of {}, whose shape is ({})",
                        index, found->name,
                        text::join(tensor.extents(), ", ")));
  };
  if (index.find_first_not_of("0123456789, ()") != std::string::npos)
    wrong();
  std::vector<std::int64_t> indices;
  if (tensor.rank > 0)
    indices = Position::parse(index).point;
  if (std::ssize(indices) != tensor.rank)
    wrong();
  std::int64_t offset = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (indices[axis] >= tensor.shape[axis])
      wrong();
    offset += indices[axis] * tensor.strides[axis];
  }
  return {static_cast<const std::byte *>(tensor.data) +
              offset * sizeOf(tensor.dtype),
          tensor.dtype};
}

const Debugger::Breakpoint &Debugger::watch(const std::string &element) {
  State::Trigger trigger;
  std::tie(trigger.address, trigger.dtype) = state->addressOf(element);
  trigger.text = state->replay.nameAt(trigger.address);
  return state->add(std::move(trigger));
}

void Debugger::remove(int number) {
  if (!std::erase_if(state->triggers, [&](const Breakpoint &breakpoint) {
        return breakpoint.number == number;
      }))
    refuse(text::format("there is no breakpoint {}", number));
  state->arm();
}

std::vector<Debugger::Breakpoint> Debugger::breakpoints() const {
  return {state->triggers.begin(), state->triggers.end()};
}

//===----------------------------------------------------------------------===//
// Looking
//===----------------------------------------------------------------------===//

std::vector<Debugger::Answer>
Debugger::State::ask(const std::string &expression, Form form, int frame) {
  if (!here || here->statement < 0)
    refuse("the kernel is not stopped at a statement");
  if (frame < 0 || frame >= std::ssize(here->functions))
    refuse(text::format("there is no frame {}", frame));
  std::unique_ptr<Replay::Build> build = replay.build(
      {.questions = {{{here->statement}, expression, form, frame}}});
  Replay::Launch launch(replay, *build, here->position.launch);
  Cursor cursor(launch, launch.pointAt(here->position.point));
  std::vector<Answer> answers;
  while (cursor.next() && !cursor.isAt(Probe::Kind::Done)) {
    if (cursor.isAt(Probe::Kind::Question) && cursor.step < here->position.step)
      cursor.skipQuestion();
    if (!cursor.isAt(Probe::Kind::Answer))
      continue;
    const Probe &probe = *cursor.probe;
    if (!probe.error.empty())
      refuse(probe.error);
    Answer &answer = answers.emplace_back(
        Answer{.name = probe.name,
               .text = cursor.machine.format(cursor.print().format,
                                             cursor.print().values),
               .hasMembers = probe.hasMembers});
    if (probe.isNumber)
      answer.value = tensorOf(cursor.operand(0));
    if (probe.hasMask)
      answer.mask = tensorOf(cursor.operand(1));
  }
  if (cursor.failed)
    refuse(cursor.machine.failure().message);
  if (!cursor.isAt(Probe::Kind::Done))
    refuse("the grid point did not come to this statement again");
  return answers;
}

Debugger::Answer Debugger::evaluate(const std::string &expression, int frame) {
  if (trimmed(expression).empty())
    refuse("expected an expression");
  return state->ask(expression, Form::Value, frame).at(0);
}

std::vector<Debugger::Answer> Debugger::membersOf(const std::string &expression,
                                                  int frame) {
  return state->ask(expression, Form::Members, frame);
}

std::vector<Debugger::Launch> Debugger::launches() const {
  const Replay::Build &build = state->replay.base();
  std::vector<Launch> all;
  for (const Plan::Launch &launch : build.code->plan().launches)
    all.push_back({launch.symbol, launch.where.at(0),
                   build.evaluation->points(all.size())});
  return all;
}

std::vector<std::string> Debugger::linesOf(const std::string &file) const {
  return attile::linesOf(file, state->replay.sources());
}

Debugger::Debugger(SavedCall call, std::function<void(std::string_view)> print)
    : state(std::make_unique<State>(std::move(call), std::move(print))) {}
Debugger::~Debugger() = default;

const std::optional<Place> &Debugger::place() const { return state->here; }
void Debugger::leave() { state->here.reset(); }
void Debugger::setInterrupted(bool isOn) { state->interrupted = isOn; }

} // namespace attile
