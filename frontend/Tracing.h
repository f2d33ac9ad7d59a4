// A build of a kernel that reports what it does, for the debugger, the checker
// and diff.
//
// A *probe* is a `tile.print` whose attribute `tile.probe` numbers one of
// `Tracing::probes`. It prints nothing: whoever drives the interpreter reads
// its operands. There is no table of variables. To learn a value, the debugger
// specialises the kernel again with a *question* at its statement, and replays
// the grid point. So every expression of the language works, and means what it
// would mean in the kernel.

#ifndef ATTILE_FRONTEND_TRACING_H
#define ATTILE_FRONTEND_TRACING_H

#include "frontend/Frontend.h"

namespace attile::frontend {

struct Probe {
  enum class Kind : std::uint8_t {
    Statement, ///< Comes before each statement of a grid.
    Value,     ///< What a variable, a condition or a loop's bounds became.
    Mask,      ///< A `hidden(keep)`: its result, and `keep`.
    Question,  ///< What follows, up to the next `Done`, may be skipped.
    Answer,    ///< Its format shows the value. Any further operand is its mask.
    Done,
  };
  /// A variable of an enclosing grid or loop. A scalar has a `size` of 0.
  struct Index {
    std::string name;
    std::int64_t size = 0;
  };

  Kind kind = Kind::Statement;
  /// Numbers the statement that it belongs to, whatever else the build has.
  int statement = 0;
  /// The place, then the calls that led there; and the function of each.
  std::vector<Location> where;
  std::vector<std::string> functions;
  /// A Statement's or a Value's first operands: where each of these starts.
  std::vector<Index> indices;
  /// A Value's last operands: the counter of each loop around it. A `while` has
  /// none, and makes this -1.
  int counters = 0;
  /// Of a Value or an Answer.
  std::string name;
  /// A Statement that calls `breakpoint()`.
  bool breaks = false;

  // The rest is an Answer's.
  int question = 0;
  /// Why there is no value, if there is none.
  std::string error;
  /// The value is the first operand and no more.
  bool isNumber = false;
  bool hasMask = false;
  bool hasMembers = false;
  /// It is the same throughout one grid point.
  bool isFixed = false;
};

struct Tracing {
  struct Question {
    enum class Form : std::uint8_t {
      Value,
      Condition,
      /// An Answer for each member, or with no expression each variable.
      Members,
    };
    std::vector<int> statements;
    std::string expression;
    Form form = Form::Value;
    /// How many calls out from the statement its names are looked up.
    int frame = 0;
  };
  std::vector<Question> questions;
  /// Whether there are Value and Mask probes.
  bool values = false;

  /// Makes a build for a GPU, which has no probes. In their place, one grid
  /// point stores some Values' operands to workspaces called "log PROBE
  /// OPERAND", whose first axis has the combinations of counters below `trips`.
  struct Log {
    int probe;
    std::vector<std::int64_t> trips;
  };
  std::optional<std::vector<Log>> logs;
  std::vector<std::int64_t> loggedPoint;
  /// The floats that are assigned on this line come out a quarter too large.
  std::optional<Location> fault;

  /// Makes a build with no probes, in which `print` stores to a workspace of
  /// zeroed words for its launch. The first word becomes one more than the
  /// share of the rest that each grid point has. A point fills its share with
  /// lines: the line's number from 1, then each element that is shown. A float
  /// is the bits of an f32.
  struct Printing {
    static constexpr const char *Log = "printed lines";
    struct Line {
      std::string format;
      std::vector<TensorArgument> values;
    };
    /// Of a tile of more than `most` elements, only `edge` at each end of each
    /// axis are shown.
    std::int64_t most, edge;
    /// `specialize` fills this in.
    std::vector<Line> lines;
  };
  std::optional<Printing> printing;

  /// `specialize` fills this in. Some are in code that it dropped.
  std::vector<Probe> probes;
};

} // namespace attile::frontend

#endif // ATTILE_FRONTEND_TRACING_H
