// The one executor. A Machine is a position in a program and its registers.
//
// It runs straight-line code and pauses at whatever involves other machines.
// Its driver does the rest: Grid.cpp spreads grid points over threads, and
// schedule/ interleaves roles. To observe a run, drive it with `step`.

#ifndef ATTILE_INTERPRETER_MACHINE_H
#define ATTILE_INTERPRETER_MACHINE_H

#include "interpreter/Dot.h"
#include "interpreter/Interpreter.h"
#include "interpreter/Program.h"
#include "interpreter/Tiles.h"

#include <atomic>
#include <cstring>

namespace attile::interpreter {

/// The valid positions of a Box.
struct Region {
  /// Has the box's rank. It starts at the box's position `skipped`.
  TensorView memory;
  std::array<int64_t, MaxRank> skipped{};
  bool isEmpty = false;
  bool isWhole = true;

  /// The matching part of a tile that has the box's shape.
  TensorView partOf(TensorView tile) const;
};

class Machine {
public:
  /// A machine at the start of `program`, on the calling thread.
  static Expected<Machine> start(const Program &program,
                                 std::span<const Operand> operands,
                                 const RunOptions &options);

  /// A machine for the calling thread, with this one's registers. It borrows
  /// this one's tiles, so this one must stay as it is meanwhile.
  Machine fork() const;
  /// Goes to the start of one point of the grid at which `parent` is paused.
  void enter(const Machine &parent, int64_t point);

  const Instruction &next() const { return program->code[position]; }
  void jumpTo(int target) { position = target; }
  int tell() const { return position; }

  /// Whether `next()` is the driver's to carry out.
  bool isPaused() const;
  /// Runs `next()`, or moves on from it if the driver has carried it out.
  /// Returns false if it failed.
  bool step();
  /// Runs until it is paused. Returns false if it failed first.
  bool resume();
  /// Makes a step fail, soon after another thread has set `flag`.
  void stopOn(const std::atomic<bool> &flag) { stop = &flag; }

  /// Notes a failure at `next()`, and returns false.
  bool fail(ErrorKind kind, std::string message);
  const Failure &failure() const { return lastFailure; }

  const RegisterType &typeOf(Reg reg) const { return program->types[reg]; }
  template <typename T = int32_t>
  T scalar(Reg reg) const {
    T value;
    std::memcpy(&value, &scalars[reg], sizeof value);
    return value;
  }
  void setInteger(Reg reg, int32_t value) {
    scalars[reg] = static_cast<uint32_t>(value);
  }
  Tile &tile(Reg reg) { return tiles[reg]; }
  uint64_t freshStamp() { return pool->freshStamp(); }

  /// All the elements of a tile, or the one of a scalar.
  Matrix elements(Reg reg);
  /// Makes room for a new value in `reg`, and returns it. It is dense.
  Matrix define(Reg reg) {
    return define(reg, typeOf(reg).rows, typeOf(reg).columns);
  }
  /// Gives `reg` a copy of `from`.
  void defineAs(Reg reg, const TensorView &from);

  /// Finds the valid positions of `box`. Those outside the view are dropped if
  /// `clip`, and are a failure otherwise, which gives null. The result
  /// lasts until the next call.
  const Region *locate(const Box &box, bool clip);

  using VisitRow = std::function<void(int64_t, const Matrix &)>;
  /// If `next()` reads or writes memory, calls `visit` on rows that cover what
  /// it touches, each with the row-major position in the tile where it starts.
  void forEachTouched(const VisitRow &visit);

  std::string format(const std::string &pattern, const Regs &values);

  /// `result = acc + a @ b`, in `acc`'s buffer if nothing else will read that.
  void dot(Reg result, Reg a, Reg b, Reg acc);

private:
  Machine(const Program &program, const RunOptions &options);
  Expected<> bind(std::span<const Operand> operands);

  Tile allocate(DType dtype, int rows, int columns) {
    Pool::Buffer buffer =
        pool->take(static_cast<size_t>(rows) * columns * sizeOf(dtype));
    return {Matrix::dense(buffer.data(), dtype, rows, columns),
            std::move(buffer), freshStamp()};
  }
  Matrix define(Reg reg, int rows, int columns);
  /// What `reg` holds, which may be short.
  Matrix stored(Reg reg) {
    if (const RegisterType &type = typeOf(reg);
        type.kind == RegisterType::Kind::Scalar)
      return {reinterpret_cast<std::byte *>(&scalars[reg]), type.dtype, 1, 1};
    return tiles[reg].shortened();
  }
  /// Cuts `tile`, which is short, or repeats its end.
  void resize(Tile &tile, int rows, int columns) {
    if ((rows > tile.rows && tile.rows > 1) ||
        (columns > tile.columns && tile.columns > 1)) [[unlikely]]
      tile = copyOf(tile, tile.rows > 1 ? rows : 1,
                    tile.columns > 1 ? columns : 1);
    if (rows > tile.rows)
      tile.rowStride = 0;
    if (columns > tile.columns)
      tile.columnStride = 0;
    tile.rows = rows;
    tile.columns = columns;
  }
  /// The first `rows` by `columns` elements of `reg`.
  Tile corner(Reg reg, int rows, int columns);
  /// A copy of `tile`, which may be short, that has this size.
  Tile copyOf(const Matrix &tile, int rows, int columns);
  /// A corner that is dense and padded.
  Tile compact(Reg reg, int rows, int columns);
  /// The same, for writing: `reg`'s own buffer if this is its last use.
  Tile takeForWriting(Reg reg, int rows, int columns);
  TensorView unfolded(Reg reg) {
    return unfold(elements(reg), typeOf(reg).shape);
  }
  /// Gives `reg` the elements `part` of `source`, without a copy if it can.
  void defineAsPart(Reg reg, const Tile &source, const TensorView &part);
  /// A copy of `tile` with a row of whole groups for each index of `axis`.
  Tile withAxisFirst(const TensorView &tile, int axis);
  Tile foldColumns(simd::Strip combine, Tile tile);

  TensorView &view(Reg reg) { return views[typeOf(reg).view]; }
  bool failOutside(Reg view, int axis, int64_t index);
  /// Calls `visit(row, column, memory)` for runs that cover the valid
  /// positions.
  template <typename Visit>
  bool forEachRun(const op::Positions &at, const Matrix &valid, Visit visit);
  /// A corner of the mask `valid`, beyond which it is false.
  Tile liveCorner(Reg valid);
  void forEachTouched(const Box &box, const VisitRow &visit);
  void forEachTouched(const op::Positions &at, const VisitRow &visit);

  /// Fetches the matrix that `box` will come to after this one, if those are
  /// small. Returns whether they are being fetched so.
  bool expectNextMatrix(const Box &box);
  /// These take `chainInputs`, which have this size, and define the outputs.
  void runInStrips(const op::Chain &chain, int rows, int columns);
  void runWithoutRepeats(const op::Chain &chain, int rows, int columns);
  /// Takes the inputs' and the outputs' `slots`.
  void runOnSlots(const op::Chain &chain, int rows, int groups);

  template <typename Op>
  static constexpr bool runs() {
    return requires(Machine machine, Op op) { machine.execute(op); };
  }

  // Machine.cpp
  bool execute(const op::Jump &jump);
  bool execute(const op::Branch &branch);
  bool execute(const op::LoopTest &test);
  bool execute(const op::LoopStep &step);
  bool execute(const op::Move &move);
  bool execute(const op::Drop &) { return true; }
  // Memory.cpp
  bool execute(const op::Extent &extent);
  bool execute(const op::Slice &slice);
  bool execute(const op::Load &load);
  bool execute(const op::Store &store);
  // Gathers.cpp
  bool execute(const op::Gather &gather);
  bool execute(const op::Scatter &scatter);
  // Shapes.cpp
  bool execute(const op::Constant &constant);
  bool execute(const op::Splat &splat);
  bool execute(const op::Transpose &transpose);
  bool execute(const op::Restride &restride);
  bool execute(const op::Reshape &reshape);
  bool execute(const op::Concat &concat);
  // Chain.cpp
  bool execute(const op::Chain &chain);
  // Arithmetic.cpp
  bool execute(const op::Dot &dot);
  bool execute(const op::Reduce &reduce);
  bool execute(const op::Cumsum &cumsum);
  bool execute(const op::SoftmaxStep &step);
  // Printing.cpp
  bool execute(const op::Assert &assertion);
  bool execute(const op::Print &print);

  const Program *program;
  const RunOptions *options;
  Pool *pool;
  const simd::Strip *strips;

  int position = 0;
  /// Where the running instruction goes on to.
  int following = 0;
  /// How many steps are left before it looks at `stop` and the thread's Check.
  int patience = 1;
  const std::atomic<bool> *stop = nullptr;
  /// Each holds its element as memory would, in its first bytes.
  std::vector<uint64_t> scalars;
  std::vector<Tile> tiles;
  std::vector<TensorView> views;
  /// For each operand, the stamp of tiles that look straight at its memory; 0
  /// if the launch may write there, so that a load must copy.
  std::vector<uint64_t> operandStamps;
  /// One for each instruction.
  std::vector<Trails> trails;
  simd::Errands errands;
  Failure lastFailure;

  // Scratch, kept so that running allocates nothing.
  std::vector<std::pair<uint64_t, Tile>> moving;
  std::vector<Tile> chainInputs;
  std::vector<simd::Slot> slots;
  Region located;
};

/// Calls this thread's Check if it is time to. Returns whether there is one.
bool checkIfDue();

/// The drivers. Each takes a machine that is paused at its instruction.
Expected<> runGrid(const Program &program, const Machine &parent,
                   const RunOptions &options);
Expected<> runRoles(const Program &program, const Machine &parent,
                    const RunOptions &options);

} // namespace attile::interpreter

#endif // ATTILE_INTERPRETER_MACHINE_H
