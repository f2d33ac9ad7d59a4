#include "interpreter/schedule/Block.h"

#include "interpreter/Stores.h"
#include "runtime/Format.h"

namespace attile::interpreter {

using Kind = op::Sched::Kind;

static constexpr int WarpsPerGroup = 4;
static constexpr int LastMeetingPoint = 15;

Block::Block(const Program &program, const Machine &parent, int id, int count,
             int32_t &workCounter)
    : program(program), id(id), count(count), workCounter(workCounter),
      memory(program.rings), slots(program.rings.size()) {
  size_t agents = 0;
  for (const Role &role : program.roles)
    for (int group = 0; group < std::max(role.groups, 1); ++group) {
      std::string name =
          role.groups > 1 ? text::format("group {} of \"{}\"", group, role.name)
                          : text::format("\"{}\"", role.name);
      Actor &actor = actors.emplace_back(
          Actor{{name, agents++, role.groups > 0}, parent.fork(), group});
      actor.machine.jumpTo(role.entry);
      actor.unfinished.resize(program.types.size());
    }
  for (int ring = 0; ring < std::ssize(slots); ++ring)
    for (int slot = 0; slot < program.rings[ring].slots; ++slot) {
      std::string name = memory.describe(ring, slot);
      slots[ring].push_back({Barrier("the full barrier of " + name),
                             Barrier("the free barrier of " + name),
                             {"the copy engine", agents++, true}});
    }
}

//===----------------------------------------------------------------------===//
// Running
//===----------------------------------------------------------------------===//

std::optional<int> Block::slotOf(const Actor &actor, const op::Sched &op) {
  if (op.ring < 0 || op.kind == Kind::Advance)
    return std::nullopt;
  return actor.machine.scalar(op.kind == Kind::CopyIn    ? op.operands.back()
                              : op.kind == Kind::Scatter ? op.operands[1]
                                                         : op.operands[0]);
}

Finding Block::checkSlot(const Actor &actor, const op::Sched &op) const {
  std::optional<int> slot = slotOf(actor, op);
  if (slot && (*slot < 0 || *slot >= program.rings[op.ring].slots))
    return "there is no " + memory.describe(op.ring, *slot);
  return std::nullopt;
}

Barrier &Block::barrierOf(const Actor &actor, const op::Sched &op) {
  Slot &slot = slots[op.ring][*slotOf(actor, op)];
  return op.flag ? slot.free : slot.full;
}

Barrier &Block::meetingAt(int point) {
  auto found = meetings.find(point);
  if (found == meetings.end())
    found =
        meetings.emplace(point, text::format("meeting point {}", point)).first;
  return found->second;
}

Barrier *Block::obstacleOf(Actor &actor) {
  const auto *op = std::get_if<op::Sched>(&actor.machine.next().operation);
  if (actor.meeting) {
    Barrier &point = meetingAt(actor.machine.scalar(op->operands[0]));
    return point.endedPhases() == *actor.meeting ? &point : nullptr;
  }
  if (!op || op->kind != Kind::Wait || checkSlot(actor, *op))
    return nullptr;
  Barrier &barrier = barrierOf(actor, *op);
  return barrier.endedPhases() % 2 == actor.machine.scalar(op->operands[1])
             ? &barrier
             : nullptr;
}

bool Block::canRun(Actor &actor) {
  return !actor.hasEnded && !obstacleOf(actor);
}

Expected<> Block::advance(Actor &actor) {
  Machine &machine = actor.machine;
  while (canRun(actor)) {
    const Instruction &instruction = machine.next();
    const auto *op = std::get_if<op::Sched>(&instruction.operation);
    actor.hasEnded = std::holds_alternative<op::End>(instruction.operation);
    Finding finding = actor.hasEnded ? checkEnd(actor) : trackRegisters(actor);
    if (op && !finding)
      finding = checkSlot(actor, *op);
    if (op && !finding)
      finding = perform(actor, *op);
    if (finding)
      return fail(ErrorKind::Schedule, *finding, instruction.where);
    if (!actor.hasEnded && !actor.meeting && !machine.step())
      return std::unexpected(machine.failure());
    if (op)
      break;
  }
  return {};
}

Finding Block::checkEnd(const Actor &actor) const {
  for (const auto *work : {&actor.dots, &actor.copies})
    if (!work->empty())
      return text::format("{} ends while its {} is in flight", actor.name,
                          describe(*work->front().instruction));
  return std::nullopt;
}

Expected<> Block::finish() {
  Failure deadlock{ErrorKind::Schedule};
  for (Actor &actor : actors) {
    if (actor.hasEnded)
      continue;
    const Instruction &wait = actor.machine.next();
    if (deadlock.message.empty())
      deadlock = {ErrorKind::Schedule, "deadlock:", wait.where};
    deadlock.message +=
        text::format("\n  {} waits in {} for {}", actor.name, describe(wait),
                     obstacleOf(actor)->describeProgress());
  }
  if (!deadlock.message.empty())
    return std::unexpected(deadlock);

  // The next block to start on a multiprocessor gets this one's memory.
  for (const std::vector<Slot> &ring : slots)
    for (const Slot &slot : ring)
      if (slot.copy && std::ranges::none_of(actors, [&](const Actor &actor) {
            return actor.knows(*slot.copy);
          }))
        return fail(ErrorKind::Schedule,
                    text::format("the block ends while a copy is in flight: "
                                 "nothing waits for {}",
                                 slot.full.describe()),
                    slot.copy->instruction->where);
  return {};
}

Finding Block::perform(Actor &actor, const op::Sched &op) {
  Machine &machine = actor.machine;
  switch (op.kind) {
  case Kind::GroupId:
    machine.setInteger(op.results[0], actor.group);
    break;
  case Kind::BlockId:
    machine.setInteger(op.results[0], id);
    break;
  case Kind::BlockCount:
    machine.setInteger(op.results[0], count);
    break;
  case Kind::Draw:
    machine.setInteger(op.results[0], workCounter++);
    break;
  case Kind::Advance: {
    int64_t place = actor.places[op.ring]++;
    int size = program.rings[op.ring].slots;
    machine.setInteger(op.results[0], static_cast<int32_t>(place % size));
    machine.setInteger(op.results[1], static_cast<int32_t>(place / size % 2));
    break;
  }
  case Kind::Wait:
    if (int phase = machine.scalar(op.operands[1]); phase != 0 && phase != 1)
      return text::format("a phase is 0 or 1, not {}", phase);
    return barrierOf(actor, op).pass(actor, machine.next());
  case Kind::Arrive: {
    const Ring &ring = program.rings[op.ring];
    return barrierOf(actor, op).arrive(actor, machine.next(),
                                       actor.drifts ? WarpsPerGroup : 1,
                                       op.flag ? ring.readers : ring.writers);
  }
  case Kind::Meet:
    return meet(actor, op);
  case Kind::Fence:
    memory.fence(actor);
    break;
  case Kind::Window:
    return openWindow(actor, op);
  case Kind::Read:
    copy(machine.define(op.results[0]), machine.tile(op.operands[0]));
    return access(actor, op.operands[0]);
  case Kind::Write:
    copy(machine.tile(op.operands[1]), machine.elements(op.operands[0]));
    return access(actor, op.operands[1]);
  case Kind::Gather:
    return moveElements(actor, op, op.operands[1],
                        machine.define(op.results[0]));
  case Kind::Scatter:
    return moveElements(actor, op, op.operands[2],
                        machine.elements(op.operands[0]));
  case Kind::CopyIn:
    return copyIn(actor, op);
  case Kind::GatherIn:
    copy(machine.tile(op.operands[1]), machine.elements(op.operands[0]));
    return land(actor, actor.windows[op.operands[1]], /*arrivals=*/0);
  case Kind::CopyOut:
    return copyOut(actor, op);
  case Kind::CopyWait:
    endWork(actor.copies, 0);
    break;
  case Kind::Dot:
    return startDot(actor, op);
  case Kind::DotWait:
    return waitForDots(actor, op);
  }
  return std::nullopt;
}

/// Runs twice unless it passes: once to arrive, and once to leave.
Finding Block::meet(Actor &actor, const op::Sched &op) {
  int number = actor.machine.scalar(op.operands[0]);
  if (number < 1 || number > LastMeetingPoint)
    return text::format("there is no meeting point {}", number);
  Barrier &point = meetingAt(number);
  if (std::exchange(actor.meeting, std::nullopt)) {
    point.leave(actor);
    return std::nullopt;
  }
  if (point.hasArrived(actor))
    return text::format(
        "too many arrivals at {}: {} comes twice to one meeting",
        point.describe(), actor.name);
  if (!op.flag)
    actor.meeting = point.endedPhases();
  return point.arrive(actor, actor.machine.next(), 1, op.count);
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

Finding Block::openWindow(Actor &actor, const op::Sched &op) {
  Machine &machine = actor.machine;
  const Ring &ring = program.rings[op.ring];
  const RegisterType &type = machine.typeOf(op.results[0]);
  bool transposed = op.flag && ring.isMatrix;
  Window window{op.ring,
                *slotOf(actor, op),
                ring.isMatrix ? machine.scalar(op.operands[1]) : 0,
                machine.scalar(op.operands.back()),
                transposed ? type.columns : type.rows,
                transposed ? type.rows : type.columns,
                op.count != 0};
  if (window.row < 0 || window.row > ring.rows - window.rows ||
      window.column < 0 || window.column > ring.columns - window.columns)
    return text::format(
        "a window of {} x {} at ({}, {}) is outside {}, which is "
        "{} x {}",
        window.rows, window.columns, window.row, window.column,
        memory.describe(op.ring, window.slot), ring.rows, ring.columns);
  Matrix contents = memory.contents(window);
  machine.tile(op.results[0]) = {transposed ? contents.transposed() : contents};
  actor.windows[op.results[0]] = window;
  return std::nullopt;
}

Finding Block::access(Actor &actor, Reg window, Actor::Work *work) {
  const Window &whole = actor.windows[window];
  SharedMemory::AccessId access =
      memory.begin(actor, actor.machine.next(), whole);
  if (work)
    work->reads.push_back(access);
  return memory.touch(whole);
}

Finding Block::moveElements(Actor &actor, const op::Sched &op, Reg offsets,
                            const Matrix &elements) {
  Matrix where = actor.machine.elements(offsets);
  int size = sizeOf(elements.dtype);
  Window one{op.ring, *slotOf(actor, op), 0, 0, 1, size};
  memory.begin(actor, actor.machine.next(), one);
  for (int row = 0; row < where.rows; ++row)
    for (int column = 0; column < where.columns; ++column) {
      int offset = where.get<int32_t>(row, column);
      std::byte *element = elements.at(row, column);
      if (offset >= program.rings[op.ring].columns / size)
        return text::format("element {} of {} is outside {}", offset,
                            nameOf(elements.dtype),
                            memory.describe(op.ring, one.slot));
      if (op.kind == Kind::Gather)
        std::memset(element, 0, size);
      if (offset < 0)
        continue;
      one.column = offset * size;
      if (Finding finding = memory.touch(one))
        return finding;
      if (op.kind == Kind::Gather)
        std::memcpy(element, memory.contents(one).data, size);
      else
        std::memcpy(memory.contents(one).data, element, size);
    }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Asynchronous work
//===----------------------------------------------------------------------===//

Finding Block::copyIn(Actor &actor, const op::Sched &op) {
  const Ring &ring = program.rings[op.ring];
  const std::vector<int64_t> &box = op.box->shape;
  Window whole{op.ring,
               *slotOf(actor, op),
               op.count,
               0,
               ring.isMatrix ? static_cast<int>(box.front()) : 1,
               static_cast<int>(box.back())};
  Matrix contents = memory.contents(whole);
  for (int row = 0; row < contents.rows; ++row)
    std::memset(contents.at(row, 0), 0, contents.columns * sizeOf(ring.dtype));
  if (Region region = *actor.machine.locate(*op.box, true); !region.isEmpty)
    copy(region.partOf(unfold(contents, op.box->shape)), region.memory);
  return land(actor, whole, /*arrivals=*/1);
}

/// Records that a copy writes `window`, before its slot is next full.
Finding Block::land(Actor &actor, const Window &window, int arrivals) {
  const Instruction &instruction = actor.machine.next();
  // The engine knows what the issuer knows, and nothing of its own last copy.
  Slot &slot = slots[window.ring][window.slot];
  slot.engine.seen = actor.publish();
  slot.copy = {&slot.engine, slot.engine.now, &instruction};
  memory.begin(slot.engine, instruction, window);
  if (Finding finding = memory.touch(window))
    return finding;
  return slot.full.arrive(slot.engine, instruction, arrivals,
                          program.rings[window.ring].writers);
}

Finding Block::copyOut(Actor &actor, const op::Sched &op) {
  Machine &machine = actor.machine;
  Window window = actor.windows[op.operands[0]];
  actor.copies.push_back(
      {&machine.next(), {memory.begin(actor, machine.next(), window)}});
  Region region = *machine.locate(*op.box, true);
  if (region.isEmpty)
    return std::nullopt;

  // Only what lands in the tensor has to have been written.
  const Matrix &contents = machine.tile(op.operands[0]);
  TensorView source = region.partOf(unfold(contents, op.box->shape));
  Matrix part = *fold(source);
  if (contents.columnStride != 1)
    part = part.transposed();
  const Ring &ring = program.rings[window.ring];
  auto skipped =
      static_cast<int>((part.data - contents.data) / sizeOf(ring.dtype));
  window.row += skipped / ring.columns;
  window.column += skipped % ring.columns;
  window.rows = part.rows;
  window.columns = part.columns;
  Finding finding = memory.touch(window);
  if (!finding)
    store(region.memory, source, op.flag);
  return finding;
}

Finding Block::startDot(Actor &actor, const op::Sched &op) {
  Machine &machine = actor.machine;
  Actor::Work &work = actor.dots.emplace_back(Actor::Work{&machine.next()});
  for (Reg operand : std::span(op.operands).first(2)) {
    if (machine.typeOf(operand).kind != RegisterType::Kind::Window)
      continue;
    machine.tile(operand).stamp = machine.freshStamp();
    if (Finding finding = access(actor, operand, &work))
      return finding;
  }
  machine.dot(op.results[0], op.operands[0], op.operands[1],
              op.operands.size() > 2 ? op.operands[2] : NoReg);
  actor.unfinished[op.results[0]] = ++actor.startedDots;
  return std::nullopt;
}

void Block::endWork(std::deque<Actor::Work> &work, size_t pending) {
  for (; work.size() > pending; work.pop_front())
    for (SharedMemory::AccessId read : work.front().reads)
      memory.end(read);
}

Finding Block::waitForDots(Actor &actor, const op::Sched &op) {
  endWork(actor.dots, op.count);
  int64_t ended = actor.startedDots - std::ssize(actor.dots);
  for (size_t i = 0; i < op.results.size(); ++i) {
    if (int64_t dot = actor.unfinished[op.operands[i]]; dot > ended)
      return text::format(
          "{} takes the result of {}, which this wait leaves in "
          "flight",
          actor.name, describe(*actor.dots[dot - ended - 1].instruction));
    actor.machine.tile(op.results[i]) = actor.machine.tile(op.operands[i]);
  }
  return std::nullopt;
}

/// Follows windows and unfinished results through control flow, and checks that
/// the next instruction may read its operands.
Finding Block::trackRegisters(Actor &actor) {
  const Instruction &instruction = actor.machine.next();
  if (const auto *move = std::get_if<op::Move>(&instruction.operation)) {
    std::vector<std::pair<int64_t, Window>> moved;
    moved.reserve(move->from.size());
    for (Reg from : move->from)
      moved.emplace_back(actor.unfinished[from], actor.windows[from]);
    for (size_t i = 0; i < moved.size(); ++i)
      std::tie(actor.unfinished[move->to[i]], actor.windows[move->to[i]]) =
          moved[i];
    return std::nullopt;
  }
  std::span<const Reg> reads = instruction.reads;
  if (const auto *op = std::get_if<op::Sched>(&instruction.operation)) {
    if (op->kind == Kind::DotWait)
      reads = {};
    else if (op->kind == Kind::Dot)
      reads = std::span(op->operands).first(1);
  }
  for (Reg reg : reads)
    if (actor.unfinished[reg] != 0)
      return text::format("{} uses the result of a sched.dot that no "
                          "sched.dot_wait has returned",
                          actor.name);
  return std::nullopt;
}

} // namespace attile::interpreter
