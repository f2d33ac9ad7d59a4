// Finds where a call parts from its reference, in three steps:
//
//  1. Both run whole. If the outputs agree, that is all.
//  2. Of the tensors that part, workspaces too, the one that is written first
//     gives its worst element, and so the grid points that write it.
//  3. Both replay such a point and record each assignment. Records are matched
//  by
//     function, variable and loop indices, and the first pair to part is the
//     finding. On a GPU, the values come from builds that log them.

#include "api/Memory.h"
#include "api/debug/Rounding.h"
#include "interpreter/Printing.h"
#include "runtime/Format.h"

#include <algorithm>
#include <cmath>

namespace attile {

using namespace debug;
using interpreter::Apart;
using Pair = Difference::Pair;

namespace {

/// One visit to a Value probe.
struct Record {
  int probe;
  std::string key;
  Place place;
  std::vector<Tensor> values;
  /// For each value, what rounding explains.
  std::vector<double> errors;
  std::vector<std::int64_t> counters;
};

/// One of the two kernels.
struct Side {
  explicit Side(SavedCall call)
      : replay(std::move(call), {.values = true}), rounding(replay) {}

  const std::byte *addressOf(const std::string &name, std::int64_t position);
  std::vector<Record> record(std::size_t index,
                             std::span<const std::int64_t> point);

  Replay replay;
  Rounding rounding;
};

class Comparison {
public:
  Comparison(SavedCall call, const DiffOptions &options);
  Difference run();

private:
  std::vector<Named> runSubject(Tracing tracing, bool isPlain);
  std::vector<Named> runReference(std::span<const Named> actual);
  double toleranceFor(double rounding) const {
    return options.tolerance > 0 ? options.tolerance : rounding;
  }
  void readLogs(std::vector<Record> &records, std::span<const int> probes);
  void replaceWithLogged(std::vector<Record> &records);
  std::optional<Finding> findParting(const std::vector<Record> &ours,
                                     const std::vector<Record> &theirs);
  Finding locate(const Pair &pair);

  const DiffOptions &options;
  bool isElsewhere;
  Side subject;
  std::optional<Side> other;
  Side *reference = &subject;
  /// The reference's name for each tensor.
  std::map<std::string, std::string> names;
  Difference result;
  std::string notes;
};

} // namespace

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

static double valueAt(const Tensor &dense, std::int64_t position) {
  return interpreter::realAt(dense.dtype, static_cast<std::byte *>(dense.data) +
                                              position * sizeOf(dense.dtype));
}

/// The magnitude that errors are measured against. Left out are masks, such as
/// f32's lowest number, and what is as it was `before` the call.
static double scaleOf(const Tensor &dense, const Tensor *before = nullptr) {
  double largest = 0;
  for (std::int64_t i = 0, count = dense.elements(); i < count; ++i)
    if (double value = valueAt(dense, i);
        std::abs(value) < 0x1p96 && (!before || valueAt(*before, i) != value))
      largest = std::max(largest, std::abs(value));
  return largest;
}

/// Floats may be wrong by a `share` of `scale`, or of themselves.
static Pair compare(std::string name, const Tensor &actual,
                    const Tensor &expected, double share, double scale) {
  if (!interpreter::isFloat(actual.dtype))
    share = 0;
  Pair pair{std::move(name), actual, expected, share * scale};
  for (std::int64_t i = 0, count = actual.elements(); i < count; ++i) {
    double a = valueAt(actual, i), b = valueAt(expected, i);
    double error = a == b || (std::isnan(a) && std::isnan(b)) ? 0
                   : std::isnan(a - b)                        ? HUGE_VAL
                                                              : std::abs(a - b);
    if (std::abs(b) > scale && std::isfinite(b) && error <= share * std::abs(b))
      continue;
    pair.wrong += error > pair.allowed;
    if (error > pair.largest)
      pair.largest = error, pair.worst = i;
  }
  return pair;
}

/// "out[0, 3] is 1.5, not 2".
static std::string describeWorst(const Pair &pair) {
  auto text = [&](const Tensor &tensor) {
    return interpreter::textOf(tensor.dtype,
                               static_cast<std::byte *>(tensor.data) +
                                   pair.worst * sizeOf(tensor.dtype));
  };
  bool isTile = pair.actual.rank > 0;
  return text::format("{}{} is {}, not {}{}", pair.name,
                      isTile ? indexText(pair.actual.extents(), pair.worst)
                             : "",
                      text(pair.actual), text(pair.expected),
                      isTile ? text::format("; {} of its {} elements are wrong",
                                            pair.wrong, pair.actual.elements())
                             : "");
}

static bool isSameShape(const Tensor &a, const Tensor &b) {
  return std::ranges::equal(a.extents(), b.extents());
}

//===----------------------------------------------------------------------===//
// Records
//===----------------------------------------------------------------------===//

const std::byte *Side::addressOf(const std::string &name,
                                 std::int64_t position) {
  const Tensor &tensor =
      std::ranges::find(replay.tensors(), name, &Named::name)->tensor;
  std::int64_t offset = 0;
  for (int axis = tensor.rank; axis-- > 0; position /= tensor.shape[axis])
    offset += position % tensor.shape[axis] * tensor.strides[axis];
  return static_cast<std::byte *>(tensor.data) + offset * sizeOf(tensor.dtype);
}

std::vector<Record> Side::record(std::size_t index,
                                 std::span<const std::int64_t> point) {
  Replay::Launch launch(replay, replay.base(), index, Apart::All);
  std::vector<Record> records;
  if (!launch.has(point))
    return records;
  for (Cursor cursor(launch, launch.pointAt(point)); cursor.next();) {
    if (!cursor.isAt(Probe::Kind::Value))
      continue;
    const Probe &probe = *cursor.probe;
    Record &record = records.emplace_back(
        Record{cursor.print().probe,
               text::format("{} in {}", probe.name,
                            text::join(std::span(probe.functions)
                                           .first(probe.functions.size() - 1),
                                       " in ")),
               cursor.place()});
    record.place.where = cursor.machine.next().where;
    record.place.indices.clear();
    const interpreter::Regs &regs = cursor.print().values;
    for (std::size_t i = 0; i < regs.size(); ++i) {
      interpreter::Elements value = cursor.operand(i);
      if (i < probe.indices.size()) {
        record.place.indices.push_back(
            {probe.indices[i].name, value.integer(0), probe.indices[i].size});
        record.key +=
            text::format(" {}+{}", value.integer(0), probe.indices[i].size);
      } else if (i + std::max(probe.counters, 0) >= regs.size()) {
        record.counters.push_back(value.integer(0));
      } else {
        record.values.push_back(tensorOf(value));
        record.errors.push_back(rounding.ofRegister(index, regs[i]));
      }
    }
  }
  return records;
}

void Comparison::readLogs(std::vector<Record> &records,
                          std::span<const int> probes) {
  std::vector<Tracing::Log> logs;
  auto logOf = [&](const Record &record) {
    return std::ranges::find(logs, record.probe, &Tracing::Log::probe);
  };
  for (int probe : probes)
    logs.push_back({probe});
  for (const Record &record : records)
    if (auto log = logOf(record); log != logs.end()) {
      log->trips.resize(record.counters.size());
      for (std::size_t i = 0; i < log->trips.size(); ++i)
        log->trips[i] = std::max(log->trips[i], record.counters[i] + 1);
    }
  std::vector<Named> tensors;
  try {
    tensors = runSubject({.values = true,
                          .logs = logs,
                          .loggedPoint = records[0].place.position.point},
                         false);
  } catch (const Error &error) {
    // Each log takes some of the GPU's shared memory. One that cannot fit alone
    // is left out.
    if (error.kind() != ErrorKind::Source)
      throw;
    if (std::size_t half = probes.size() / 2) {
      readLogs(records, probes.first(half));
      readLogs(records, probes.subspan(half));
    }
    return;
  }
  for (Record &record : records) {
    auto log = logOf(record);
    for (std::size_t i = 0; log != logs.end() && i < record.values.size();
         ++i) {
      std::int64_t slot = 0;
      for (std::size_t loop = 0; loop < log->trips.size(); ++loop)
        slot = slot * log->trips[loop] + record.counters[loop];
      Tensor &value = record.values[i];
      const Tensor &logged =
          std::ranges::find(tensors, text::format("log {} {}", record.probe, i),
                            &Named::name)
              ->tensor;
      std::size_t bytes = value.elements() * sizeOf(value.dtype);
      std::memcpy(value.data, static_cast<char *>(logged.data) + slot * bytes,
                  bytes);
    }
  }
}

/// A few probes go in each build, so that it stays near to the real one.
void Comparison::replaceWithLogged(std::vector<Record> &records) {
  constexpr std::size_t LogsPerBuild = 16;
  std::vector<int> probes;
  std::size_t start = 0, logs = 0;
  for (const Record &record : records) {
    if (subject.replay.base().tracing.probes[record.probe].counters < 0 ||
        std::ranges::contains(probes, record.probe))
      continue;
    probes.push_back(record.probe);
    logs += record.values.size();
    if (logs < LogsPerBuild)
      continue;
    readLogs(records, std::span(probes).subspan(start));
    start = probes.size(), logs = 0;
  }
  if (logs > 0)
    readLogs(records, std::span(probes).subspan(start));
}

std::optional<Finding>
Comparison::findParting(const std::vector<Record> &ours,
                        const std::vector<Record> &theirs) {
  std::map<std::string_view, std::array<std::vector<const Record *>, 2>> groups;
  for (int side : {0, 1})
    for (const Record &record : side ? theirs : ours)
      groups[record.key][side].push_back(&record);
  for (const Record &record : ours) {
    // If the two assign a variable unequally often, only the last values count.
    auto &[own, others] = groups[record.key];
    if (others.empty() ||
        (own.size() != others.size() && own.back() != &record))
      continue;
    const Record &match =
        *others.end()[std::ranges::find(own, &record) - own.end()];
    if (!std::ranges::equal(record.values, match.values, isSameShape))
      continue;
    for (std::size_t i = 0; i < record.values.size(); ++i) {
      double share = toleranceFor(std::max(record.errors[i], match.errors[i]));
      Pair pair = compare(
          subject.replay.base().tracing.probes[record.probe].name,
          record.values[i], match.values[i], share, scaleOf(match.values[i]));
      if (pair.wrong == 0)
        continue;
      if (record.values.size() > 1)
        pair.name = "a part of " + pair.name;
      if (other)
        notes = other->replay.render(
            "note",
            {ErrorKind::Value, "the reference", {match.place.where[0]}});
      result.parted = pair;
      return Finding{"difference", describeWorst(pair), record.place.where,
                     record.place};
    }
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

/// Whether the subject runs as a GPU's build, on one or on its schedule.
static bool runsElsewhere(const DiffOptions &options) {
  return options.device.isGpu() || !options.arch.empty();
}

/// Both sides must see the subject's processors, or their plans could differ.
static SavedCall withProcessors(SavedCall call, const DiffOptions &options) {
  auto &[count, areGpu] = call.processors;
  areGpu |= runsElsewhere(options);
  if (count == 0 && options.device.isGpu())
    count = orRaise(Gpu::get(options.device.gpu))->multiprocessors();
  return call;
}

Comparison::Comparison(SavedCall call, const DiffOptions &options)
    : options(options), isElsewhere(runsElsewhere(options)), subject(call) {
  if (!isElsewhere && !options.reference && options.expected.empty())
    throw Error(ErrorKind::Value,
                "there is nothing to compare with: name another kernel, the "
                "expected results, a GPU, or an architecture");
  if (options.fault && !isElsewhere)
    throw Error(ErrorKind::Value, "a fault goes into a GPU's build, so it "
                                  "needs a GPU or an architecture");
  if (!options.reference)
    return;
  call.kernel = *options.reference;
  std::erase_if(call.arguments, [&](const auto &argument) {
    return !std::ranges::contains(call.kernel.parameters(), argument.first,
                                  &Parameter::name);
  });
  reference = &other.emplace(std::move(call));
}

std::vector<Named> Comparison::runSubject(Tracing tracing, bool isPlain) {
  if (options.fault)
    tracing.fault = {options.fault->file, options.fault->line};
  return subject.replay.runElsewhere(
      isPlain ? std::nullopt : std::optional(tracing),
      {.device = options.device, .arch = options.arch});
}

/// The counterpart of each of `actual`. One that has none has no name.
std::vector<Named> Comparison::runReference(std::span<const Named> actual) {
  std::vector<Named> all, matched;
  for (const auto &[name, tensor] : options.expected)
    all.push_back({name, denseCopyOf(tensor), false, true});
  if (all.empty())
    all = reference->replay.runElsewhere(std::nullopt, {});
  std::vector<const Named *> outputs;
  for (const Named &named : all)
    if (named.isOutput &&
        !std::ranges::contains(actual, named.name, &Named::name))
      outputs.push_back(&named);
  auto unnamed = outputs.begin();
  for (const Named &named : actual) {
    auto found = std::ranges::find(all, named.name, &Named::name);
    const Named *match = found == all.end() ? nullptr : &*found;
    // Results that have other names go by their order.
    if (!match && named.isOutput && unnamed != outputs.end() &&
        (other || (*unnamed)->name.empty()))
      match = *unnamed++;
    if (match && named.isOutput && !isSameShape(named.tensor, match->tensor))
      throw Error(ErrorKind::Value,
                  text::format("{} has shape ({}), but should have ({})",
                               named.name,
                               text::join(named.tensor.extents(), ", "),
                               text::join(match->tensor.extents(), ", ")));
    matched.emplace_back();
    if (match && isSameShape(named.tensor, match->tensor)) {
      names[named.name] = match->name;
      matched.back() = {named.name, match->tensor};
    }
  }
  return matched;
}

Finding Comparison::locate(const Pair &pair) {
  const std::byte *address = subject.addressOf(pair.name, pair.worst);
  auto ours = subject.replay.findWriters(address);
  auto theirs = other ? other->replay.findWriters(
                            other->addressOf(names[pair.name], pair.worst))
                      : ours;
  bool isWritten = !ours.second.empty();
  auto &[launch, points] = isWritten ? ours : theirs;
  Replay &writer = (isWritten ? subject : *reference).replay;
  // A GPU's builds take a second each.
  std::size_t tries =
      std::min<std::size_t>(points.size(), isElsewhere ? 2 : 64);
  if (!options.expected.empty() || theirs.second.empty() ||
      launch >= subject.replay.launches())
    tries = 0;
  for (std::size_t i = 0; i < tries; ++i) {
    std::vector<std::int64_t> point =
        Replay::Launch(writer, writer.base(), launch)
            .indicesOf(points[i * (points.size() - 1) /
                              std::max<std::size_t>(tries - 1, 1)]);
    std::vector<Record> records = subject.record(launch, point);
    if (isElsewhere)
      replaceWithLogged(records);
    if (auto found =
            findParting(records, reference->record(theirs.first, point)))
      return *found;
  }

  Finding finding{"difference", describeWorst(pair)};
  if (isWritten)
    finding.place = writer.findAccess(launch, points.back(), address,
                                      Access::Store | Access::Add);
  finding.message += !finding.place ? ", and nothing writes that one"
                     : tries == 0
                         ? ", and this stores that one"
                         : ", though the variables before this store agree";
  finding.where = finding.place ? finding.place->where
                                : std::vector{subject.replay.where()};
  return finding;
}

Difference Comparison::run() {
  std::vector<Named> actual =
      runSubject({.logs = std::vector<Tracing::Log>()}, !options.fault);
  std::vector<Named> expected = runReference(actual);
  std::vector<double> scales(actual.size(), -1);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    auto own = std::ranges::find(subject.replay.tensors(), expected[i].name,
                                 &Named::name);
    if (own == subject.replay.tensors().end())
      continue;
    Tensor before = own->isArgument ? denseCopyOf(own->tensor) : Tensor();
    scales[i] =
        scaleOf(expected[i].tensor, own->isArgument ? &before : nullptr);
  }

  std::optional<Pair> first;
  std::size_t firstLaunch = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (scales[i] < 0)
      continue;
    const auto &[name, tensor, isArgument, isOutput, isFilled] = actual[i];
    double share =
        toleranceFor(std::max(subject.rounding.ofTensor(name),
                              reference->rounding.ofTensor(names[name])));
    // A result that is all but zero, beside another of its kind, is the
    // rounding of terms that cancel.
    double scale = scales[i];
    for (std::size_t k = 0; k < actual.size() && !isArgument; ++k)
      if (actual[k].isOutput && actual[k].tensor.dtype == tensor.dtype &&
          actual[k].tensor.rank == tensor.rank &&
          scales[i] < 0x1p-18 * scales[k])
        scale = std::max(scale, scales[k]);
    Pair pair = compare(name, tensor, expected[i].tensor, share, scale);
    if (isOutput)
      result.outputs.push_back(pair);
    if (pair.wrong == 0)
      continue;
    auto [launch, points] =
        subject.replay.findWriters(subject.addressOf(name, pair.worst));
    if (points.empty())
      launch = subject.replay.launches();
    if (!first || launch < firstLaunch)
      first = pair, firstLaunch = launch;
  }
  if (result.outputs.empty())
    throw Error(
        ErrorKind::Value,
        "no result of the kernel has a counterpart to be compared with");
  if (std::ranges::any_of(result.outputs, &Pair::wrong)) {
    Finding finding = locate(*first);
    finding.element =
        first->name + indexText(first->actual.extents(), first->worst);
    if (result.parted)
      notes +=
          (notes.empty() ? "and so " : "\nand so ") + describeWorst(*first);
    result.finding =
        subject.replay.complete(std::move(finding), options.replay, notes);
  }
  return result;
}

Difference diff(const SavedCall &call, const DiffOptions &options) {
  return Comparison(withProcessors(snapshot(call, {}, options.stream), options),
                    options)
      .run();
}

TileMap mapTiles(const SavedCall &call, const std::optional<Position> &near) {
  Replay replay(call, {.values = true});
  TileMap map;
  for (std::size_t i = 0; i < replay.launches() && map.tiles.empty(); ++i) {
    std::size_t index = ((near ? near->launch : 0) + i) % replay.launches();
    Replay::Launch launch(replay, replay.base(), index);
    if (launch.points == 0)
      continue;
    std::int64_t length = launch.extents.back();
    std::int64_t first =
        near && i == 0 ? launch.pointAt(near->point) / length * length : 0;
    for (std::int64_t point = first; point < first + length; ++point) {
      std::optional<Place::Index> row;
      for (Cursor cursor(launch, point); cursor.next();) {
        if (!row && cursor.step == 0)
          row = cursor.placeOf({}).indices.back();
        if (!cursor.isAt(Probe::Kind::Mask) || !row)
          continue;
        map.rows = *row;
        map.columns = cursor.placeOf({}).indices.back();
        interpreter::Elements keep = cursor.operand(1);
        bool skipped = cursor.operand(0)[0] != 0, masked = false;
        for (std::int64_t k = 0; k < keep.size() && !skipped && !masked; ++k)
          masked = *keep.at(k) == std::byte{0};
        map.tiles.push_back({row->start, map.columns.start, skipped, masked});
      }
    }
  }
  return map;
}

} // namespace attile
