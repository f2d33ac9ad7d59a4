// The checker's findings, the debugger, and diff. docs/debugging.md is their
// manual.

#ifndef ATTILE_API_DEBUGGING_H
#define ATTILE_API_DEBUGGING_H

#include "api/Attile.h"

namespace attile {

/// A call that can be repeated. Its tensors are on the CPU, and whatever
/// replays it leaves them as they are.
struct ATTILE_API SavedCall {
  Kernel kernel;
  std::vector<std::pair<std::string, Value>> arguments;
  /// With no count, this CPU's.
  Processors processors = {};

  /// The file has the kernel's source too, and so serves on any machine.
  static SavedCall read(const std::string &path);
  /// Writes a file in `folder` that is named after its contents. Returns that.
  std::string writeIn(const std::string &folder) const;

  Arguments named() const;
  /// The same call on `device`, with its own copy of all that it may write.
  SavedCall copiedTo(Device device) const;
};

/// A moment of a call: one grid point, just before one of its statements.
struct ATTILE_API Position {
  std::size_t launch = 0;
  std::vector<std::int64_t> point;
  /// How many statements that point has begun before.
  std::int64_t step = 0;

  /// `[LAUNCH:]I,J,...[:STEP]`. The launch is `launch` unless it is given.
  static Position parse(std::string_view text, std::size_t launch = 0);
  std::string text() const;
};

/// A Position in the source's terms.
struct ATTILE_API Place {
  /// A variable of a grid or of a loop. A scalar has a `size` of 0.
  struct Index {
    std::string name;
    std::int64_t start, size;
  };
  Position position;
  std::vector<Index> indices;
  /// The statement, then the calls that led to it; and the function of each.
  std::vector<SourceLocation> where;
  std::vector<std::string> functions;
  /// The statement's number among those that the call has, if there is one.
  int statement = -1;

  /// "grid point (0, 2) of launch 0: h=0, rows=256:384".
  std::string text() const;
};

struct Finding {
  /// One word, such as "race".
  std::string kind;
  std::string message;
  /// The operation, then the calls that it was inlined through.
  std::vector<SourceLocation> where;
  std::optional<Place> place;
  /// The element concerned, such as "out[0, 130, 2, 5]", if there is one.
  std::string element;
  /// The shell command that opens the debugger at `place`.
  std::string command;
  /// All of the above, with the lines of source, ready to show.
  std::string report;
};

/// `word`, quoted for a shell if it needs to be.
ATTILE_API std::string shellWord(std::string_view word);

/// The status of `attile debug --attached` that asks for no more stops.
constexpr int DetachedStatus = 3;

/// What a call under `CallOptions::check` throws if there are findings.
class ATTILE_API CheckError : public Error {
public:
  CheckError(Error error, std::vector<Finding> findings)
      : Error(std::move(error)), findings(std::move(findings)) {}
  std::vector<Finding> findings;
};

/// Moves about in a call. It runs grid points one at a time, in row-major
/// order, and goes back by running one again.
class ATTILE_API Debugger {
public:
  enum class Motion : std::uint8_t { Step, Next, Finish, Continue };
  struct Stop {
    enum class Reason : std::uint8_t {
      Step,
      Breakpoint,
      Watch,
      Failure,
      Interrupt,
      Start, ///< There is nothing earlier.
      End,   ///< The call is over, and there is no `place()`.
    };
    Reason reason = Reason::Step;
    std::string message;
  };
  struct Breakpoint {
    int number;
    std::string text;
    /// Where it is, if it is on a line.
    std::optional<SourceLocation> line;
    int hits = 0;
  };
  struct Answer {
    std::string name, text;
    /// If it is a scalar or a tile that the grid computes; and where that is
    /// visible, if it goes with a mask.
    std::optional<Tensor> value, mask;
    bool hasMembers = false;
  };
  struct Launch {
    std::string name;
    SourceLocation where;
    /// Absent if it depends on an earlier launch.
    std::optional<std::int64_t> points;
  };

  /// `print` takes the kernel's own lines. It starts with no `place()`.
  Debugger(SavedCall call, std::function<void(std::string_view)> print);
  ~Debugger();

  const std::optional<Place> &place() const;
  std::vector<Launch> launches() const;
  /// The lines of one of the kernel's files, if it can be read.
  std::vector<std::string> linesOf(const std::string &file) const;

  /// With no `place()`, this starts from the call's beginning, or from its end.
  Stop move(Motion motion, bool reverse = false);
  void leave();
  /// Runs the earlier launches, but no other point of this one.
  Stop goTo(const Position &position);
  /// Goes to the last store to an element, such as "out[0, 130, 2, 5]".
  Stop why(const std::string &element);
  /// While this is on, a `move` stops at its next statement. Any thread or
  /// signal handler may set it.
  void setInterrupted(bool isOn);

  /// `[FILE:]LINE`, a function, `point POSITION` or nothing for everywhere,
  /// then perhaps `if CONDITION`. A line that has no statement stands for the
  /// next that has; but `exactly` makes that, or any unknown place, give null.
  const Breakpoint *addBreakpoint(const std::string &text,
                                  bool exactly = false);
  const Breakpoint &watch(const std::string &element);
  void remove(int number);
  std::vector<Breakpoint> breakpoints() const;

  /// Any expression of the language, `frame` calls out from the statement.
  Answer evaluate(const std::string &expression, int frame = 0);
  /// Its fields or items; or with no expression, the frame's variables.
  std::vector<Answer> membersOf(const std::string &expression, int frame = 0);

private:
  class State;
  std::unique_ptr<State> state;
};

struct DiffOptions {
  /// The call is compared with these results; or with this kernel, which gets
  /// the arguments that it has parameters for; or else with itself in the
  /// interpreter.
  std::vector<std::pair<std::string, Tensor>> expected;
  std::optional<Kernel> reference;
  /// Where the call itself runs. On the CPU, an `arch` runs its scheduled IR.
  Device device;
  std::string arch;
  /// The CUstream that makes the arguments, if they are on a GPU.
  void *stream = nullptr;
  /// The error allowed, over a tensor's largest value; 0 goes by the types.
  double tolerance = 0;
  /// Makes the floats that are assigned on this line wrong in the GPU's build.
  std::optional<SourceLocation> fault;
  /// As in CallOptions.
  std::string replay;
};

struct Difference {
  /// Two row-major tensors that should agree.
  struct Pair {
    std::string name;
    Tensor actual, expected;
    double allowed = 0, largest = 0;
    /// How many elements are further apart than allowed, and the furthest.
    std::int64_t wrong = 0, worst = 0;
  };
  std::vector<Pair> outputs;
  /// Absent if the outputs agree.
  std::optional<Finding> finding;
  /// The tiles at the finding's line.
  std::optional<Pair> parted;
};

ATTILE_API Difference diff(const SavedCall &call, const DiffOptions &options);

/// What became of each tile that a launch tested with `hidden`, along the last
/// axis of its grid and in its innermost loop.
struct TileMap {
  struct Tile {
    std::int64_t row, column;
    bool skipped, masked;
  };
  Place::Index rows, columns;
  std::vector<Tile> tiles;
};

/// Of the grid points that differ from `near` in their last index only; or with
/// no `near`, of the first that test a mask.
ATTILE_API TileMap mapTiles(const SavedCall &call,
                            const std::optional<Position> &near);

} // namespace attile

#endif // ATTILE_API_DEBUGGING_H
