#include "api/debug/Replay.h"

#include "api/Memory.h"
#include "interpreter/PackedOperands.h"
#include "runtime/Format.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace attile::debug {

using interpreter::Machine;
using interpreter::Matrix;

std::string Replay::nameAt(const std::byte *address) const {
  std::string found = "an element";
  for (const Named &each : named) {
    const Tensor &tensor = each.tensor;
    std::int64_t rest =
        reinterpret_cast<std::intptr_t>(address) - boundsOf(tensor).begin;
    std::vector<std::int64_t> axes(tensor.rank), index(tensor.rank);
    std::iota(axes.begin(), axes.end(), 0);
    std::ranges::sort(axes, {}, [&](std::int64_t axis) {
      return -std::abs(tensor.strides[axis]);
    });
    for (std::int64_t axis : axes) {
      std::int64_t pitch = tensor.strides[axis] * sizeOf(tensor.dtype),
                   last = tensor.shape[axis] - 1;
      if (pitch == 0 || rest < 0 || last < 0)
        continue;
      std::int64_t steps = std::min(rest / std::abs(pitch), last);
      rest -= steps * std::abs(pitch);
      index[axis] = pitch < 0 ? last - steps : steps;
    }
    if (rest != 0)
      continue;
    // Of two names for one element, the one that may be written tells more.
    found = text::format("{}[{}]", each.name, text::join(index, ", "));
    if (each.isOutput)
      break;
  }
  return found;
}

/// Memory that was never written is NaN, or -1.
static void poison(const Tensor &tensor) {
  std::memset(tensor.data, 0xFF, tensor.elements() * sizeOf(tensor.dtype));
}

//===----------------------------------------------------------------------===//
// Builds
//===----------------------------------------------------------------------===//

Replay::Replay(SavedCall call, Tracing tracing) : saved(std::move(call)) {
  if (saved.processors.count == 0)
    saved.processors.count = interpreter::processors();
  // This says what is wrong with the arguments, if anything is.
  saved.kernel(
      saved.named(),
      {.shapesOnly = true, .processors = saved.processors, .plain = true});
  signature = {saved.kernel.function().name(), {}, saved.kernel.parameters()};
  signature.places.resize(signature.parameters.size());

  arguments = saved.named();
  Binding original;
  Arguments given = arguments;
  orRaise(original.bind(signature, given, {}));
  SavedCall copy = snapshot(saved);
  for (std::size_t i = 0; i < copy.arguments.size(); ++i)
    arguments.named[i].second = copy.arguments[i].second;
  orRaise(binding.bind(signature, arguments, {}));
  for (std::size_t i = 0; i < binding.origins.size(); ++i)
    if (binding.origins[i].written)
      originals.emplace_back(*binding.origins[i].tensor,
                             *original.origins[i].tensor);
  texts = sourcesOf(saved.kernel.function(), arguments);

  first = build(std::move(tracing));
  const Plan &plan = first->code->plan();
  for (std::size_t i = 0; i < plan.allocations.size(); ++i) {
    Tensor layout;
    static_cast<TensorView &>(layout) = first->evaluation->allocation(i);
    buffers.push_back(
        allocations.emplace_back(orRaise(allocate(layout, nullptr))));
  }
  named = tensorsOf(saved.kernel, binding, plan, buffers);
  reset();
}

std::unique_ptr<Specialization> Replay::specialize(const Binding &bound,
                                                   Tracing *tracing) const {
  auto code =
      Specialization::create(saved.kernel.function().parsed(),
                             bound.forFrontend(), saved.processors, tracing);
  if (!code)
    raise(code.error(), texts);
  return std::move(*code);
}

std::unique_ptr<Replay::Build> Replay::build(Tracing tracing) const {
  auto made = std::make_unique<Build>(Build{std::move(tracing)});
  made->code = specialize(binding, &made->tracing);
  const Plan &plan = made->code->plan();
  made->evaluation.emplace(plan, binding.inputs, saved.processors);
  auto statements = [](const Build &each) {
    return std::ranges::count(each.tracing.probes, Probe::Kind::Statement,
                              &Probe::kind);
  };
  if (first && (plan.allocations.size() != buffers.size() ||
                plan.launches.size() != launches() ||
                statements(*made) != statements(*first)))
    throw Error(ErrorKind::Value,
                "evaluating this would change how the kernel is compiled");
  return made;
}

std::vector<Named> Replay::runElsewhere(std::optional<Tracing> tracing,
                                        CallOptions options) const {
  SavedCall copy = snapshot(saved, options.device);
  Arguments given = copy.named();
  Binding bound;
  orRaise(bound.bind(signature, given, options.device));
  std::unique_ptr<Specialization> code =
      specialize(bound, tracing ? &*tracing : nullptr);
  Call call(bound, *code,
            Evaluation(code->plan(), bound.inputs, saved.processors));
  options.print = [](std::string_view) {};
  options.allocate = [&](const Tensor &layout) {
    Tensor tensor = Tensor::empty(
        layout.dtype, {layout.extents().begin(), layout.extents().end()});
    poison(tensor);
    return tensor.to(layout.device);
  };
  Gpu *gpu =
      options.device.isGpu() ? orRaise(Gpu::get(options.device.gpu)) : nullptr;
  Expected<> outcome =
      call.layOut()
          .and_then([&] { return call.run(gpu, !gpu, options); })
          .and_then(Gpu::synchronizeAll);
  if (!outcome)
    raise(outcome.error(), texts);

  std::vector<Named> tensors =
      tensorsOf(saved.kernel, bound, code->plan(), call.memory());
  std::erase_if(tensors, [](const Named &each) {
    return each.isArgument && !each.isOutput;
  });
  for (Named &each : tensors) {
    each.tensor.device = options.device;
    each.tensor = denseCopyOf(each.tensor);
  }
  return tensors;
}

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

Replay::Launch::Launch(Replay &replay, const Build &build, std::size_t index,
                       interpreter::Apart apart)
    : replay(replay), build(build), index(index),
      program(orRaise(build.code->program(index, {}, {}, apart))),
      operands(replay.operandsOf(build, index)) {
  options.print = [](std::string_view) {};
  replay.prepare(index, Never);
  if (build.evaluation->points(index) == 0)
    return;
  machine = orRaise(Machine::start(*program, operands, options));
  if (!machine->resume())
    raise(machine->failure(), replay.texts);
  interpreter::PackedOperands::ofThisThread().restart();
  if (const auto *grid =
          std::get_if<interpreter::op::Grid>(&machine->next().operation)) {
    points = 1;
    for (interpreter::Reg extent : grid->extents)
      points *= extents.emplace_back(std::max(machine->scalar(extent), 0));
  }
}

std::vector<std::int64_t> Replay::Launch::indicesOf(std::int64_t point) const {
  return unravel(extents, point);
}

bool Replay::Launch::has(std::span<const std::int64_t> indices) const {
  return points > 0 && std::ranges::equal(indices, extents, std::less());
}

std::int64_t
Replay::Launch::pointAt(std::span<const std::int64_t> indices) const {
  if (!has(indices))
    throw Error(ErrorKind::Value,
                text::format("launch {} has no point ({}); its grid is {}",
                             index, text::join(indices, ", "),
                             points ? text::join(extents, " x ") : "empty"));
  std::int64_t point = 0;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    point = point * extents[axis] + indices[axis];
  return point;
}

std::vector<Operand> Replay::operandsOf(const Build &build,
                                        std::size_t launch) const {
  std::vector<Operand> operands;
  build.evaluation->operands(launch, buffers, operands);
  return operands;
}

void Replay::reset() {
  for (const auto &[working, original] : originals)
    if (Bounds to = boundsOf(working); to.begin != to.end)
      std::memcpy(reinterpret_cast<void *>(to.begin),
                  reinterpret_cast<void *>(boundsOf(original).begin),
                  to.end - to.begin);
  for (std::size_t i = 0; i < buffers.size(); ++i)
    if (std::optional<Operand> value = first->evaluation->fill(i))
      orRaise(fill(buffers[i], *value, nullptr));
    else
      poison(allocations[i]);
  ready = passed = kept = 0;
}

void Replay::noteFinished(std::size_t launch) {
  ready = launch + 1;
  passed = kept = 0;
}

void Replay::prepare(std::size_t launch, std::int64_t point) {
  if (launch < ready || passed == Never ||
      (launch == ready ? point < passed : passed > 0))
    reset();
  while (ready < launch) {
    Launch earlier(*this, *first, ready);
    passed = Never;
    if (Expected<> outcome =
            earlier.points == 0
                ? Expected<>()
                : interpreter::run(*earlier.program, earlier.operands,
                                   earlier.options);
        !outcome)
      raise(outcome.error(), texts);
    noteFinished(ready);
  }
}

/// Runs all of `launch`, and returns the points for which `test` holds.
static std::set<std::int64_t>
pointsWhere(Replay::Launch &launch,
            const std::function<bool(Machine &)> &test) {
  std::set<std::int64_t> points;
  std::mutex mutex;
  launch.options.observe = [&](Machine &machine, std::int64_t point) {
    if (test(machine)) {
      std::lock_guard lock(mutex);
      points.insert(point);
    }
    return machine.isPaused();
  };
  // A point that fails is `test`'s to notice.
  if (launch.points > 0)
    (void)interpreter::run(*launch.program, launch.operands, launch.options);
  return points;
}

std::optional<std::int64_t> Replay::finish(std::size_t index) {
  if (ready > index)
    return std::nullopt;
  prepare(index, 0);
  Launch launch(*this, *first, index);
  std::set<std::int64_t> failing =
      pointsWhere(launch, [](Machine &machine) { return !machine.resume(); });
  passed = Never;
  if (!failing.empty())
    return *failing.begin();
  noteFinished(index);
  return std::nullopt;
}

static bool touches(Machine &machine, const std::optional<Access> &access,
                    const std::byte *address, unsigned modes) {
  bool found = false;
  if (access && (access->mode & modes))
    machine.forEachTouched([&](std::int64_t, const Matrix &run) {
      found |= interpreter::findIn(run, address).has_value();
    });
  return found;
}

std::vector<TensorView> Replay::writtenBy(std::size_t launch) const {
  const interpreter::Program &program =
      *orRaise(first->code->program(launch, {}, {}));
  std::vector<Operand> operands = operandsOf(*first, launch);
  std::vector<TensorView> views;
  for (std::size_t i = 0; i < operands.size(); ++i)
    if (program.parameters[i].isWritten)
      views.push_back(std::get<TensorView>(operands[i]));
  return views;
}

std::pair<std::size_t, std::vector<std::int64_t>>
Replay::findWriters(const std::byte *address) {
  for (std::size_t index = launches(); index-- > 0;) {
    if (std::ranges::none_of(writtenBy(index), [&](const TensorView &view) {
          return boundsOf(view).holds(address);
        }))
      continue;
    prepare(index, 0);
    Launch launch(*this, *first, index);
    std::set<std::int64_t> writers = pointsWhere(launch, [&](Machine &machine) {
      bool writes = false;
      while (!machine.isPaused()) {
        writes |= touches(machine, accessOf(*launch.program, machine.next()),
                          address, Access::Store | Access::Add);
        if (!machine.step())
          break;
      }
      return writes;
    });
    passed = Never;
    if (!writers.empty())
      return {index, {writers.begin(), writers.end()}};
  }
  return {};
}

std::optional<Place> Replay::findAccess(std::size_t index, std::int64_t point,
                                        const std::byte *address,
                                        unsigned modes) {
  Launch launch(*this, *first, index);
  std::optional<Place> found;
  for (Cursor cursor(launch, point); cursor.next();)
    if (cursor.touches(address, modes)) {
      found = cursor.place();
      found->where = cursor.machine.next().where;
    }
  return found;
}

//===----------------------------------------------------------------------===//
// Cursors
//===----------------------------------------------------------------------===//

Cursor::Cursor(Replay::Launch &launch, std::int64_t point)
    : launch(launch), point(point), machine(launch.machine->fork()) {
  launch.replay.prepare(launch.index, point);
  machine.enter(*launch.machine, point);
}

Cursor::~Cursor() {
  std::byte *end = overwritten.data() + overwritten.size();
  for (auto run = written.rbegin(); run != written.rend(); ++run)
    interpreter::copy(
        *run, Matrix::dense(end -= run->bytes(), run->dtype, 1, run->columns));
}

void Cursor::keep() {
  written.clear();
  Replay &replay = launch.replay;
  replay.passed = point + 1;
  if (++replay.kept == launch.points)
    replay.noteFinished(launch.index);
}

const Probe *Cursor::probeAt(int position) const {
  const auto *print = std::get_if<interpreter::op::Print>(
      &launch.program->code[position].operation);
  return print && print->probe >= 0 ? &launch.build.tracing.probes[print->probe]
                                    : nullptr;
}

bool Cursor::run() {
  if (!std::exchange(pending, false))
    return !failed;
  if (access && access->mode != Access::Read)
    machine.forEachTouched([&](std::int64_t, const Matrix &run) {
      overwritten.resize(overwritten.size() + run.bytes());
      interpreter::copy(
          Matrix::dense(overwritten.data() + overwritten.size() - run.bytes(),
                        run.dtype, 1, run.columns),
          written.emplace_back(run));
    });
  failed = !machine.step();
  return !failed;
}

bool Cursor::next() {
  if (!run() || machine.isPaused())
    return false;
  pending = true;
  probe = probeAt(machine.tell());
  access = accessOf(*launch.program, machine.next());
  if (isAt(Probe::Kind::Statement)) {
    Visit &visit = visits[probe->statement];
    visit.step = ++step;
    visit.probe = probe;
    visit.starts.clear();
    for (std::size_t i = 0; i < probe->indices.size(); ++i)
      visit.starts.push_back(operand(i).integer(0));
  }
  return true;
}

void Cursor::skipQuestion() {
  while (!isAt(Probe::Kind::Done)) {
    machine.jumpTo(machine.tell() + 1);
    probe = probeAt(machine.tell());
  }
}

const interpreter::op::Print &Cursor::print() const {
  return std::get<interpreter::op::Print>(machine.next().operation);
}

interpreter::Elements Cursor::operand(std::size_t index) {
  return {machine, print().values[index]};
}

bool Cursor::touches(const std::byte *address, unsigned modes) {
  return debug::touches(machine, access, address, modes);
}

Place Cursor::placeOf(std::span<const SourceLocation> where) const {
  // Passes move operations, so the latest statement may not be the one.
  auto rank = [&](const auto &entry) {
    const Visit &visit = entry.second;
    const std::vector<frontend::Location> &own = visit.probe->where;
    bool includes = !where.empty() && own.size() == where.size() &&
                    own[0].file == where[0].file &&
                    own[0].line <= where[0].line;
    for (std::size_t i = 1; includes && i < own.size(); ++i)
      includes =
          own[i].line == where[i].line && own[i].column == where[i].column;
    return std::pair(includes ? own[0].line : 0, visit.step);
  };
  Place place{{launch.index, launch.indicesOf(point)}};
  auto best = std::ranges::max_element(visits, {}, rank);
  if (best == visits.end()) {
    place.where.assign(where.begin(), where.end());
    place.functions.resize(where.size(),
                           launch.replay.call().kernel.function().name());
    return place;
  }
  const auto &[number, statement, starts] = best->second;
  place.position.step = number;
  for (std::size_t i = 0; i < starts.size(); ++i)
    place.indices.push_back(
        {statement->indices[i].name, starts[i], statement->indices[i].size});
  for (const frontend::Location &location : statement->where)
    place.where.push_back(convert(location));
  place.functions = statement->functions;
  place.statement = statement->statement;
  return place;
}

} // namespace attile::debug
