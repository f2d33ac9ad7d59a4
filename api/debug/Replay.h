// Runs a saved call again, as often and as far as is wanted. The debugger, the
// checker and diff are all loops over a Cursor:
//
//   Replay replay(call);
//   Replay::Launch launch(replay, replay.base(), index);
//   for (Cursor cursor(launch, point); cursor.next();)
//     ... cursor.machine is about to run an instruction ...
//
// Unlike the rest of api/, this folder reports errors by throwing them.

#ifndef ATTILE_API_DEBUG_REPLAY_H
#define ATTILE_API_DEBUG_REPLAY_H

#include "api/debug/Tensors.h"
#include "frontend/Tracing.h"

#include <map>

namespace attile::debug {

using frontend::Probe;
using frontend::Tracing;
using interpreter::Access;

constexpr std::int64_t Never = INT64_MAX;

class Replay {
public:
  /// The kernel, traced for this call.
  struct Build {
    Tracing tracing;
    std::unique_ptr<Specialization> code;
    std::optional<Evaluation> evaluation;
  };

  /// A launch that has come to its grid.
  struct Launch {
    Launch(Replay &replay, const Build &build, std::size_t index,
           interpreter::Apart apart = interpreter::Apart::None);
    Launch(const Launch &) = delete;
    Launch &operator=(const Launch &) = delete;

    std::vector<std::int64_t> indicesOf(std::int64_t point) const;
    bool has(std::span<const std::int64_t> indices) const;
    std::int64_t pointAt(std::span<const std::int64_t> indices) const;

    Replay &replay;
    const Build &build;
    std::size_t index;
    const interpreter::Program *program;
    std::vector<Operand> operands;
    /// What the kernel prints goes nowhere, unless this is changed.
    interpreter::RunOptions options;
    std::optional<interpreter::Machine> machine;
    std::vector<std::int64_t> extents;
    std::int64_t points = 0;
  };

  explicit Replay(SavedCall call, Tracing tracing = {});
  Replay(const Replay &) = delete;
  Replay &operator=(const Replay &) = delete;

  const SavedCall &call() const { return saved; }
  SourceLocation where() const {
    return convert(saved.kernel.function().parsed().location());
  }
  const Build &base() const { return *first; }
  std::size_t launches() const { return first->code->plan().launches.size(); }
  std::unique_ptr<Build> build(Tracing tracing) const;

  const std::vector<Named> &tensors() const { return named; }
  /// The element at `address`, such as "out[0, 130]".
  std::string nameAt(const std::byte *address) const;
  /// Adds the report and the command, whose start is `words` if there are any.
  Finding complete(Finding finding, const std::string &words,
                   const std::string &notes = {}) const;
  std::string render(std::string_view severity, const Failure &failure) const;
  const std::vector<const frontend::Source *> &sources() const { return texts; }

  /// Completes the launch on all threads, unless its points have all been kept.
  /// Returns the first point that fails.
  std::optional<std::int64_t> finish(std::size_t launch);
  /// Says that the caller has run all of `launch` itself.
  void noteFinished(std::size_t launch);

  std::vector<Operand> operandsOf(const Build &build, std::size_t launch) const;
  /// The views that a launch may write.
  std::vector<TensorView> writtenBy(std::size_t launch) const;
  /// The last launch that writes an element, and its points that do.
  std::pair<std::size_t, std::vector<std::int64_t>>
  findWriters(const std::byte *address);
  /// Where a point last makes one of the accesses `modes` to an element. The
  /// place's `where` is the access's.
  std::optional<Place> findAccess(std::size_t launch, std::int64_t point,
                                  const std::byte *address, unsigned modes);

  /// Runs the whole call from its start, as `options` say, on other memory.
  /// Returns its tensors.
  std::vector<Named> runElsewhere(std::optional<Tracing> tracing,
                                  CallOptions options) const;

private:
  friend class Cursor;
  /// Makes memory hold the earlier launches, and nothing that `point` or a
  /// later one has done.
  void prepare(std::size_t launch, std::int64_t point);
  void reset();
  std::unique_ptr<Specialization> specialize(const Binding &bound,
                                             Tracing *tracing) const;

  SavedCall saved;
  Signature signature;
  /// The arguments that runs change, and as they were.
  Arguments arguments;
  std::vector<std::pair<Tensor, Tensor>> originals;
  Binding binding;
  std::vector<const frontend::Source *> texts;
  std::unique_ptr<Build> first;
  std::vector<Tensor> allocations;
  std::vector<TensorView> buffers;
  std::vector<Named> named;

  /// Memory holds the launches before `ready`, and `kept` of that one's points,
  /// all of which come before `passed`.
  std::size_t ready = 0;
  std::int64_t passed = 0, kept = 0;
};

/// Goes through one grid point. Its stores are undone when it is destroyed.
class Cursor {
public:
  Cursor(Replay::Launch &launch, std::int64_t point);
  Cursor(const Cursor &) = delete;
  Cursor &operator=(const Cursor &) = delete;
  ~Cursor();

  /// Goes to the next instruction. Returns false at the end, or on a failure.
  bool next();
  /// Runs this instruction now, and not in `next`.
  bool run();
  /// At a Question: goes on after its Done.
  void skipQuestion();
  /// At the end: leaves its stores in memory.
  void keep();

  bool isAt(Probe::Kind kind) const { return probe && probe->kind == kind; }
  const interpreter::op::Print &print() const;
  interpreter::Elements operand(std::size_t index);
  /// Whether this instruction makes one of the accesses `modes` to `address`.
  bool touches(const std::byte *address, unsigned modes);
  /// The latest statement that includes what is at `where`.
  Place placeOf(std::span<const SourceLocation> where) const;
  Place place() const { return placeOf(machine.next().where); }

  Replay::Launch &launch;
  const std::int64_t point;
  interpreter::Machine machine;
  const Probe *probe = nullptr;
  std::optional<Access> access;
  /// Of the latest statement.
  std::int64_t step = -1;
  bool failed = false;

private:
  struct Visit {
    std::int64_t step;
    const Probe *probe;
    std::vector<std::int64_t> starts;
  };
  const Probe *probeAt(int position) const;

  bool pending = false;
  /// The latest visit to each statement.
  std::map<int, Visit> visits;
  /// The memory that it has stored to, and what each held, end to end.
  std::vector<interpreter::Matrix> written;
  std::vector<std::byte> overwritten;
};

} // namespace attile::debug

#endif // ATTILE_API_DEBUG_REPLAY_H
