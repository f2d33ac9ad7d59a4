// The checker. The call itself is only screened. If that finds anything amiss,
// a replay goes through it in order, and stops after the first grid point that
// has a finding. So findings do not depend on the threads.

#include "api/debug/Inspection.h"
#include "api/debug/Replay.h"
#include "interpreter/checks/Origins.h"
#include "interpreter/checks/Screen.h"
#include "runtime/Format.h"
#include "runtime/Try.h"

#include <algorithm>

namespace attile::debug {

using interpreter::Apart;
using interpreter::Origin;
using interpreter::Shadow;

namespace {

/// What screening a call found.
struct Suspicion {
  /// The first launch that had a hazard or failed.
  std::optional<std::size_t> launch;
  bool extreme = false, unwritten = false;

  bool isAroused() const { return launch || extreme || unwritten; }
};

class Diagnosis {
public:
  Diagnosis(const SavedCall &call, const Suspicion &suspicion,
            bool blamesArguments)
      : suspicion(suspicion), replay(call, {.values = suspicion.extreme}),
        shadow(extentsOf(replay.tensors())),
        origins(shadow, blamesArguments,
                [this](const interpreter::Instruction &instruction) {
                  places.push_back(running->placeOf(instruction.where));
                  return places.size() - 1;
                }) {}

  /// Runs the call, and throws a CheckError if it finds anything.
  void run(const std::string &words);

private:
  struct Found {
    Finding finding;
    /// For a race.
    std::optional<Shadow::Hazard> hazard;
  };

  void runPoint(Replay::Launch &launch, std::int64_t point);
  void add(Found one);
  void addHazard(const Shadow::Hazard &hazard, Cursor &cursor);
  void addOrigin(const Origin &origin, const std::string &reached);
  void findReached(std::size_t launch);
  void findUnwritten();

  const Suspicion &suspicion;
  Replay replay;
  Shadow shadow;
  interpreter::Origins origins;
  /// What an Origin's moment numbers.
  std::vector<Place> places;
  const Cursor *running = nullptr;
  /// The outputs that each launch is the last to write.
  std::map<const interpreter::Extent *, std::size_t> lastWriters;
  std::vector<Found> found;
  ErrorKind kind = ErrorKind::Value;
};

} // namespace

static std::string_view verbOf(unsigned modes) {
  return modes & Access::Store ? "stores to"
         : modes & Access::Add ? "adds to"
                               : "reads";
}

void Diagnosis::add(Found one) {
  auto isLike = [&](const Found &other) {
    return other.finding.kind == one.finding.kind &&
           other.finding.where[0].line == one.finding.where[0].line;
  };
  if (one.finding.kind == "unwritten" || std::ranges::none_of(found, isLike))
    found.push_back(std::move(one));
}

void Diagnosis::addHazard(const Shadow::Hazard &hazard, Cursor &cursor) {
  std::string element = replay.nameAt(hazard.address);
  Access::Mode mode = cursor.access->mode;
  std::string message = text::format("this {} {}, ", verbOf(mode), element);
  if (!hazard.isRace)
    message += mode == Access::Add
                   ? "which nothing has written; allocate it with zeros()"
                   : "which nothing has written";
  else
    message += text::format(
        "which {} {} too, and the two may run in either order",
        hazard.other
            ? text::format(
                  "grid point ({})",
                  text::join(cursor.launch.indicesOf(*hazard.other), ", "))
            : "another grid point",
        verbOf(hazard.modes));
  add({{hazard.isRace ? "race" : "uninitialised", message,
        cursor.machine.next().where, cursor.place(), element},
       hazard});
}

/// `reached` is an element of an output, or else the origin reached an index.
void Diagnosis::addOrigin(const Origin &origin, const std::string &reached) {
  using Kind = Origin::Kind;
  std::string at =
      origin.address ? " at " + replay.nameAt(origin.address)
      : origin.type->shape.empty()
          ? ""
          : text::format(" at {} of its tile",
                         indexText(origin.type->shape, origin.position));
  std::string message =
      origin.kind == Kind::Argument ? "this reads a NaN" + at
      : origin.kind == Kind::NaN
          ? text::format("{} makes a NaN{}", origin.expression(), at)
          : text::format("{} overflows {}{}", origin.expression(),
                         nameOf(origin.type->dtype), at);
  add({{origin.kind <= Kind::Argument ? "nan"
        : origin.kind == Kind::Wrap   ? "index-overflow"
                                      : "overflow",
        text::format("{}, which {}", message,
                     reached.empty() ? "becomes an index"
                                     : "reaches " + reached),
        origin.instruction->where, places[origin.moment], reached}});
}

void Diagnosis::runPoint(Replay::Launch &launch, std::int64_t point) {
  Cursor cursor(launch, point);
  running = &cursor;
  origins.beginPoint(*launch.program);
  while (cursor.next()) {
    if (suspicion.extreme)
      if (const Origin *wrapped = origins.before(cursor.machine)) {
        kind = ErrorKind::Index;
        return addOrigin(*wrapped, "");
      }
    if (cursor.access)
      if (auto hazard = shadow.note(cursor.machine, *cursor.access, point))
        addHazard(*hazard, cursor);
    if (cursor.run() && suspicion.extreme)
      origins.after(cursor.machine);
  }
  cursor.keep();
  if (!cursor.failed)
    return;
  const Failure &failure = cursor.machine.failure();
  kind = failure.kind;
  add({{kind == ErrorKind::Index ? "bounds" : "assert", failure.message,
        failure.where, cursor.place()}});
}

/// What reaches an output counts once no later launch can overwrite it.
void Diagnosis::findReached(std::size_t launch) {
  std::optional<std::pair<Origin, const std::byte *>> first;
  for (auto [extent, last] : lastWriters)
    if (auto reached = last == launch ? origins.findIn(*extent) : std::nullopt;
        reached && (!first || reached->first.moment < first->first.moment))
      first = reached;
  if (first && found.empty())
    addOrigin(first->first, replay.nameAt(first->second));
}

void Diagnosis::findUnwritten() {
  std::vector<std::tuple<const Named *, const std::byte *, const std::byte *,
                         std::int64_t>>
      gaps;
  for (const Named &named : replay.tensors()) {
    if (!named.isOutput)
      continue;
    const std::byte *first = nullptr, *after = nullptr;
    std::int64_t count = 0;
    shadow.forEachUnwritten(named.tensor, [&](const std::byte *address) {
      if (count++ == 0)
        first = after = address;
      if (address == after)
        after += sizeOf(named.tensor.dtype);
    });
    if (count > 0)
      gaps.emplace_back(&named, first, after, count);
  }
  for (auto [named, first, after, count] : gaps) {
    Finding finding{"unwritten", {}, {}, {}, replay.nameAt(first)};
    finding.message = text::format(
        "{} is returned with {} of its {} elements unwritten; the first is {}",
        named->name, count, named->tensor.elements(), finding.element);
    // The store that wrote a neighbour is the likeliest to have missed it.
    const std::byte *beside = first == named->tensor.data
                                  ? after
                                  : first - sizeOf(named->tensor.dtype);
    if (count < named->tensor.elements()) {
      auto [launch, points] = replay.findWriters(beside);
      if (!points.empty())
        finding.place = replay.findAccess(launch, points.back(), beside,
                                          Access::Store | Access::Add);
    }
    if (finding.place) {
      finding.where = finding.place->where;
      finding.message += ", beside what this stores";
    } else {
      finding.where = {replay.where()};
    }
    add({std::move(finding)});
  }
}

[[noreturn]] static void raise(std::vector<Finding> findings, ErrorKind kind) {
  std::string report;
  for (const Finding &finding : findings)
    report += (report.empty() ? "" : "\n") + finding.report;
  throw CheckError({{kind, findings[0].message, findings[0].where}, report},
                   findings);
}

void Diagnosis::run(const std::string &words) {
  for (std::size_t i = 0; i < replay.launches() && suspicion.extreme; ++i)
    for (const TensorView &view : replay.writtenBy(i))
      if (const auto *extent = shadow.extentOf(view);
          extent && extent->isOutput)
        lastWriters[extent] = i;

  for (std::size_t i = 0; i < replay.launches() && found.empty(); ++i) {
    Replay::Launch launch(replay, replay.base(), i,
                          suspicion.extreme ? Apart::All : Apart::None);
    if (!suspicion.extreme && (!suspicion.launch || i < *suspicion.launch)) {
      if (launch.points > 0)
        orRaise(screen(*launch.program, launch.operands, launch.options, shadow)
                    .outcome);
      replay.noteFinished(i);
      continue;
    }
    shadow.beginLaunch(*launch.program, launch.operands);
    for (std::int64_t point = 0; point < launch.points && found.empty();
         ++point) {
      runPoint(launch, point);
      findReached(i);
    }
    findReached(i);
  }
  if (found.empty())
    findUnwritten();

  std::vector<Finding> findings;
  for (auto &[finding, hazard] : found) {
    std::string notes;
    if (hazard && hazard->other)
      if (std::optional<Place> other = replay.findAccess(
              finding.place->position.launch, *hazard->other, hazard->address,
              hazard->modes & Access::Store ? unsigned{Access::Store}
                                            : hazard->modes))
        notes = replay.render(
            "note", {kind, "the other is at " + other->text(), other->where});
    findings.push_back(replay.complete(std::move(finding), words, notes));
  }
  if (!findings.empty())
    raise(std::move(findings), kind);
}

static Expected<> screen(const Call &call, std::span<const Named> tensors,
                         const CallOptions &options, Shadow &shadow,
                         Suspicion &suspicion) {
  std::vector<Call::Launch> launches = call.launches();
  for (Call::Launch &launch : launches) {
    ATTILE_ASSIGN(launch.program, call.specialization().program(
                                      launch.index, {}, {}, Apart::Risky));
  }
  for (const Call::Launch &launch : launches) {
    interpreter::Screened screened =
        screen(*launch.program, launch.operands, {options.print}, shadow);
    suspicion.extreme |= screened.extreme;
    if (!suspicion.launch && (screened.hazard || !screened.outcome))
      suspicion.launch = launch.index;
    ATTILE_TRY(screened.outcome);
  }
  for (const Named &named : tensors)
    if (named.isOutput)
      shadow.forEachUnwritten(
          named.tensor, [&](const std::byte *) { suspicion.unwritten = true; });
  return {};
}

Expected<> check(const Kernel &kernel, Call &call, const Placement &placement,
                 const CallOptions &options, bool isAsked) {
  Suspicion suspicion;
  std::optional<SavedCall> before;
  call.interpretWith = [&] {
    std::vector<Named> tensors = tensorsOf(
        kernel, call.arguments(), call.specialization().plan(), call.memory());
    Shadow shadow(extentsOf(tensors));
    Expected<> outcome = screen(call, tensors, options, shadow, suspicion);
    if (suspicion.isAroused() || !options.arch.empty()) {
      shadow.swapOriginals();
      std::shared_ptr<void> again(nullptr,
                                  [&](void *) { shadow.swapOriginals(); });
      before = save(kernel, call.arguments(), placement, options);
    }
    return outcome;
  };
  Expected<> outcome = call.run(placement.gpu, true, options);
  if (suspicion.isAroused())
    Diagnosis(*before, suspicion, isAsked).run(options.replay);
  if (!outcome || options.arch.empty())
    return outcome;

  try {
    kernel(before->named(), {.arch = options.arch,
                             .blocks = options.blocks,
                             .seed = options.seed,
                             .print = [](std::string_view) {},
                             .processors = placement.processors,
                             .plain = true});
  } catch (const Error &error) {
    // What has no place is no fault of the kernel: an unknown `arch`, say.
    if (error.where().empty() && error.kind() != ErrorKind::Schedule)
      throw;
    raise(
        {{.kind = error.kind() == ErrorKind::Source ? "resources" : "schedule",
          .message = error.message(),
          .where = error.where(),
          .report = error.what()}},
        error.kind());
  }
  return {};
}

} // namespace attile::debug
