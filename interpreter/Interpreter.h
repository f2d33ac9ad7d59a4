// Runs one launch on the CPU. This header is all that other layers need.

#ifndef ATTILE_INTERPRETER_INTERPRETER_H
#define ATTILE_INTERPRETER_INTERPRETER_H

#include "runtime/Failure.h"
#include "runtime/Tensor.h"

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace attile::tile {
class LaunchOp;
} // namespace attile::tile

namespace attile::interpreter {

/// A decoded launch. It is immutable, and refers to nothing of MLIR's.
struct Program;

class Machine;

/// Which elementwise operations are left unfused, for an observer to see.
enum class Apart : std::uint8_t {
  None,
  /// Those that may overflow an index, or a float narrower than bf16.
  Risky,
  All,
};

/// Decodes verified tile IR that has no `tile.hidden`, or scheduled IR.
Expected<std::shared_ptr<const Program>> decode(tile::LaunchOp launch,
                                                Apart apart = Apart::None);

struct RunOptions {
  /// Takes each line that the kernel prints, without its newline, from one
  /// thread at a time. If it is empty, lines go to the standard output.
  std::function<void(std::string_view)> print;
  /// Scheduled IR: how many blocks share the work.
  int blocks = 2;
  /// Scheduled IR: chooses the order in which the roles run.
  std::uint64_t seed = 0;
  /// Tile IR: if set, this runs each grid point in place of `Machine::resume`,
  /// on that point's thread. Points are numbered in row-major order.
  std::function<bool(Machine &, std::int64_t point)> observe;
};

/// Runs `program` with one operand for each argument of its launch. Any number
/// of threads may run one program at once. If several grid points fail, the
/// failure is that of the first in row-major order.
Expected<> run(const Program &program, std::span<const Operand> operands,
               const RunOptions &options = {});

/// How many grid points a run started by this thread works on at once.
int processors();

/// Ends the threads that this thread's runs use, which a child of fork() would
/// wait for in vain. The next run starts others.
void releaseThreads();

/// Sets what this thread's runs call on it about ten times a second, or null,
/// and returns what they did. It ends a run by throwing.
using Check = void (*)();
Check exchangeCheck(Check check);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_INTERPRETER_H
