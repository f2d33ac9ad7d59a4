// A machine's life, its registers, and control flow.

#include "interpreter/Machine.h"

#include "runtime/Format.h"

#include <algorithm>
#include <limits>

namespace attile::interpreter {

/// What memory can deliver during a small instruction.
static constexpr int LinesPerStep = 6;

/// It outlives runs, so that a second run allocates no tiles.
static Pool &poolOfThisThread() {
  thread_local Pool pool;
  return pool;
}

Machine::Machine(const Program &program, const RunOptions &options)
    : program(&program), options(&options), pool(&poolOfThisThread()),
      strips(simd::strips()), scalars(program.scalars),
      tiles(program.types.size()), views(program.views.size()),
      operandStamps(program.parameters.size()), trails(program.code.size()) {}

Expected<Machine> Machine::start(const Program &program,
                                 std::span<const Operand> operands,
                                 const RunOptions &options) {
  Machine machine(program, options);
  return machine.bind(operands).transform([&] { return std::move(machine); });
}

Machine Machine::fork() const {
  Machine child(*program, *options);
  child.position = position;
  child.scalars = scalars;
  child.views = views;
  child.operandStamps = operandStamps;
  for (size_t reg = 0; reg < tiles.size(); ++reg)
    if (tiles[reg].data)
      child.tiles[reg] = {tiles[reg], {}, tiles[reg].stamp};
  return child;
}

/// The first address that `tensor` may touch, and the one after the last.
static std::pair<intptr_t, intptr_t> spanOf(const TensorView &tensor) {
  auto low = reinterpret_cast<intptr_t>(tensor.data);
  intptr_t size = sizeOf(tensor.dtype), high = low + size;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    intptr_t reach = (tensor.shape[axis] - 1) * tensor.strides[axis] * size;
    (reach < 0 ? low : high) += reach;
  }
  return {low, high};
}

static bool mayOverlap(const TensorView &a, const TensorView &b) {
  auto [aLow, aHigh] = spanOf(a);
  auto [bLow, bHigh] = spanOf(b);
  return a.data == b.data || (aLow < bHigh && bLow < aHigh);
}

Expected<> Machine::bind(std::span<const Operand> operands) {
  const std::vector<Parameter> &parameters = program->parameters;
  if (operands.size() != parameters.size())
    return attile::fail(ErrorKind::Type,
                        text::format("the launch takes {} operands, not {}",
                                     parameters.size(), operands.size()));
  for (size_t i = 0; i < operands.size(); ++i) {
    Reg reg = parameters[i].reg;
    const RegisterType &type = typeOf(reg);
    const auto *tensor = std::get_if<TensorView>(&operands[i]);
    const auto *integer = std::get_if<int64_t>(&operands[i]);
    bool isView = type.kind == RegisterType::Kind::View,
         isFloat = type.dtype == DType::F32;
    if (isView && tensor && tensor->dtype == type.dtype &&
        std::cmp_equal(tensor->rank, type.shape.size()))
      view(reg) = *tensor;
    else if (!isView && !tensor && isFloat)
      scalars[reg] = std::bit_cast<uint32_t>(
          integer ? static_cast<float>(*integer)
                  : static_cast<float>(std::get<double>(operands[i])));
    else if (!isView && integer)
      scalars[reg] = type.dtype == DType::Bool ? *integer != 0 : *integer;
    else
      return attile::fail(
          ErrorKind::Type,
          text::format("{} must be a {} of {}", parameters[i].name,
                       isView
                           ? text::format("{}-axis tensor", type.shape.size())
                           : "scalar",
                       nameOf(type.dtype)));
  }

  uint64_t stamp = freshStamp();
  for (size_t i = 0; i < operands.size(); ++i)
    if (const auto *tensor = std::get_if<TensorView>(&operands[i]);
        tensor && std::ranges::none_of(parameters, [&](const Parameter &other) {
          return other.isWritten && mayOverlap(*tensor, view(other.reg));
        }))
      operandStamps[i] = stamp;
  return {};
}

bool Machine::isPaused() const {
  static constexpr auto Pauses =
      []<typename... Kinds>(std::variant<Kinds...> *) {
        return std::array{!runs<Kinds>()...};
      }(static_cast<Operation *>(nullptr));
  return Pauses[next().operation.index()];
}

bool Machine::step() {
  if (--patience <= 0) [[unlikely]] {
    if (stop && *stop)
      return fail(ErrorKind::Value, "the run was stopped");
    checkIfDue();
    patience = 128;
  }
  errands.fetch(LinesPerStep);
  const Instruction &instruction = next();
  following = position + 1;
  auto run = [this]<typename Op>(const Op &operation) {
    if constexpr (runs<Op>())
      return this->execute(operation);
    return true;
  };
  if (!std::visit(run, instruction.operation))
    return false;
  for (Reg reg : instruction.dying)
    tiles[reg].buffer = {};
  position = following;
  return true;
}

[[gnu::flatten]] bool Machine::resume() {
  while (!isPaused())
    if (!step())
      return false;
  return true;
}

bool Machine::fail(ErrorKind kind, std::string message) {
  lastFailure = {kind, std::move(message), next().where};
  return false;
}

//===----------------------------------------------------------------------===//
// Registers
//===----------------------------------------------------------------------===//

Tile Machine::corner(Reg reg, int rows, int columns) {
  Tile tile = tiles[reg].viewedAs(stored(reg));
  resize(tile, rows, columns);
  return tile;
}

Matrix Machine::elements(Reg reg) {
  const RegisterType &type = typeOf(reg);
  return tiles[reg] = corner(reg, type.rows, type.columns);
}

Matrix Machine::define(Reg reg, int rows, int columns) {
  if (typeOf(reg).kind == RegisterType::Kind::Scalar)
    return stored(reg);
  return tiles[reg] = allocate(typeOf(reg).dtype, rows, columns);
}

void Machine::defineAs(Reg reg, const TensorView &from) {
  copy(unfold(define(reg), typeOf(reg).shape), from);
}

void Machine::defineAsPart(Reg reg, const Tile &source,
                           const TensorView &part) {
  std::optional<Matrix> matrix = fold(part);
  if (matrix && typeOf(reg).kind == RegisterType::Kind::Tile)
    tiles[reg] = source.viewedAs(*matrix);
  else
    defineAs(reg, part);
}

Tile Machine::copyOf(const Matrix &tile, int rows, int columns) {
  Tile result = allocate(tile.dtype, rows, columns);
  int height = std::min(rows, tile.rows),
      width = std::min(columns, tile.columns);
  copy(result.part(0, 0, height, width), tile.part(0, 0, height, width));
  if (width < columns)
    copy(result.part(0, width, height, columns - width),
         {result.at(0, width - 1), tile.dtype, height, columns - width, columns,
          0});
  if (height < rows)
    copy(result.part(height, 0, rows - height, columns),
         {result.at(height - 1, 0), tile.dtype, rows - height, columns, 0, 1});
  return result;
}

Tile Machine::compact(Reg reg, int rows, int columns) {
  Tile tile = corner(reg, rows, columns);
  return tile.buffer && tile.isDense() ? tile : copyOf(tile, rows, columns);
}

Tile Machine::takeForWriting(Reg reg, int rows, int columns) {
  Tile tile = corner(reg, rows, columns);
  if (std::ranges::contains(next().dying, reg))
    tiles[reg].buffer = {};
  if (!tile.buffer || tile.buffer.isShared() || !tile.isDense())
    return copyOf(tile, rows, columns);
  tile.stamp = freshStamp();
  return tile;
}

//===----------------------------------------------------------------------===//
// Control flow
//===----------------------------------------------------------------------===//

bool Machine::execute(const op::Jump &jump) {
  following = jump.target;
  return true;
}

bool Machine::execute(const op::Branch &branch) {
  if (scalar<uint8_t>(branch.condition) == 0)
    following = branch.otherwise;
  return true;
}

bool Machine::execute(const op::LoopTest &test) {
  if (scalar(test.counter) >= scalar(test.stop))
    following = test.otherwise;
  return true;
}

bool Machine::execute(const op::LoopStep &step) {
  if (scalar(step.step) <= 0)
    return fail(ErrorKind::Value,
                text::format("a loop's step is {}", scalar(step.step)));
  // A counter that wrapped would never reach its stop.
  setInteger(step.counter,
             static_cast<int32_t>(std::min<int64_t>(
                 int64_t{scalar(step.counter)} + scalar(step.step),
                 std::numeric_limits<int32_t>::max())));
  following = step.target;
  return true;
}

bool Machine::execute(const op::Move &move) {
  if (!move.overlaps) {
    for (size_t i = 0; i < move.to.size(); ++i)
      if (Reg to = move.to[i], from = move.from[i];
          typeOf(to).kind == RegisterType::Kind::Scalar)
        scalars[to] = scalars[from];
      else
        tiles[to] = tiles[from];
    return true;
  }
  for (Reg from : move.from)
    moving.emplace_back(scalars[from], tiles[from]);
  for (size_t i = 0; i < move.to.size(); ++i)
    std::tie(scalars[move.to[i]], tiles[move.to[i]]) = std::move(moving[i]);
  moving.clear();
  return true;
}

} // namespace attile::interpreter
